#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "tests/kernels/roi_reference.h"
#include "tests/kernels/variants.h"
#include "tests/support/device_test.h"

namespace aftermath::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

// One bin over an 8 by 8 map whose value is 10 * y + x.
Request OnRamp(const std::vector<float>& quads) {
  std::vector<float> ramp;
  for (int y = 0; y < 8; ++y) {
    for (int x = 0; x < 8; ++x) ramp.push_back(static_cast<float>(10 * y + x));
  }
  return {"rotated_ps_roi_align",
          {{"features", Floats({1, 1, 8, 8}, ramp)}, {"rois", Floats({1, std::ssize(quads) / 8, 8}, quads)}},
          {{"grid_height", int64_t{1}}, {"grid_width", int64_t{1}}}};
}

// Its sides run `reach` along each axis.
std::vector<float> Diamond(float reach) {
  return {0.5F - reach, 0.5, 0.5, 0.5F + reach, 0.5F + reach, 0.5, 0.5, 0.5F - reach};
}

// Turned rectangles with their corners moved a little; some leave the map, cross themselves or lack a side.
std::vector<float> RandomQuads(RoiInputs& random, int count) {
  std::vector<float> quads;
  for (int i = 0; i < count; ++i) {
    const std::array<float, 5> shape = {random.Real(-0.1, 1.1), random.Real(-0.1, 1.1), random.Real(0.01, 0.5),
                                        random.Real(0.01, 0.5), random.Real(0, 7)};
    const auto [y, x, height, width, angle] = shape;
    for (const auto& [dy, dx] : {std::pair(-height, -width), {-height, width}, {height, width}, {height, -width}}) {
      quads.push_back(y + dy * std::cos(angle) + dx * std::sin(angle) + random.Real(0, 0.05));
      quads.push_back(x + dx * std::cos(angle) - dy * std::sin(angle) + random.Real(0, 0.05));
    }
    const auto last = quads.end() - 2;
    if (i % 9 == 3) std::swap_ranges(last, quads.end(), last - 2);
    if (i % 9 == 7) std::copy(last, quads.end(), last - 2);
  }
  return quads;
}

class RotatedPsRoiAlign : public DeviceTest {
 protected:
  void ExpectPlainAnswer(RoiInputs& random, const Shape& shape, int rois, const Bins& grid) const {
    const Tensor features = random.Noise(shape, random.OneOf({DType::kFp32, DType::kFp32, DType::kFp16, DType::kBf16}));
    const int count = static_cast<int>(shape[0]) * rois;
    const std::vector<float> quads = RandomQuads(random, count);
    std::vector<int64_t> orders(count);
    for (int64_t& order : orders) order = random.Int(-1, 3);
    const bool mean = random.Int(0, 2) == 0;
    const bool channels_last = random.Int(0, 2) == 0;
    const Request request{"rotated_ps_roi_align",
                          {{"features", channels_last ? ChannelsLast(features) : features},
                           {"rois", Floats({shape[0], rois, 8}, quads)},
                           {"orders", Integers({shape[0], rois}, orders)}},
                          {{"grid_height", int64_t{grid.height}},
                           {"grid_width", int64_t{grid.width}},
                           {"mode", mean ? "MEAN" : "MAX"},
                           {"channels_last", channels_last}}};
    const Tensors outputs = Run(request);
    const int bins = grid.height * grid.width;
    const int64_t bank = shape[1] / bins;
    ASSERT_EQ(outputs.at("pooled").shape, Shape({shape[0], rois, bins, bank}));
    ASSERT_EQ(outputs.at("argmax").shape, outputs.at("pooled").shape);
    EXPECT_TRUE(outputs == RunOn(Device::kCpu, request)) << "the devices differ";

    // The plain positions are doubles, so a winner need only be as good as the best.
    constexpr double kTolerance = 1e-4;
    const std::vector<float> values = features.floats();
    const std::vector<int64_t> argmax = outputs.at("argmax").integers();
    std::vector<float> expected;
    for (int64_t i = 0; i < count * shape[1]; ++i) {
      const int64_t roi = i / shape[1];
      const Plane plane{&values[(roi / rois * shape[1] + i % shape[1]) * shape[2] * shape[3]],
                        static_cast<int>(shape[2]), static_cast<int>(shape[3])};
      auto samples = PlainQuadSamples(plane, &quads[roi * 8], static_cast<int>(orders[roi]), grid,
                                      static_cast<int>(i % shape[1] / bank));
      if (samples.empty()) samples = {0};
      if (mean) samples = {std::reduce(samples.begin(), samples.end()) / static_cast<double>(samples.size())};
      expected.push_back(static_cast<float>(std::ranges::max(samples)));
      ASSERT_NEAR(samples.at(argmax[i]), expected.back(), kTolerance) << i;
    }
    EXPECT_TRUE(IsNear(outputs.at("pooled"), expected, kTolerance));
  }
};
AFTERMATH_ON_EACH_DEVICE(RotatedPsRoiAlign);

TEST_P(RotatedPsRoiAlign, MatchesThePlainImplementation) {
  for (unsigned seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    RoiInputs random(seed);
    const Bins grid{random.Int(1, 3), random.Int(1, 3)};
    const Shape shape = {random.Int(1, 2), grid.height * grid.width * random.OneOf({1, 2, 5, 19}),
                         random.OneOf({1, 7, 16}), random.OneOf({1, 9, 20})};
    ExpectPlainAnswer(random, shape, random.OneOf({0, 1, 12, 12}), grid);
  }
}

TEST_P(RotatedPsRoiAlign, EveryVariantGivesThePlainAnswer) {
  RoiInputs random(3);
  AtEachExtreme("rotated.", [&] {
    for (const int rois : {3, 12, 40}) ExpectPlainAnswer(random, {2, 10, 16, 20}, rois, {1, 2});
  });
}

TEST_P(RotatedPsRoiAlign, FewQuadsOfManySamples) {
  RoiInputs random(2);
  for (const int bank : {1, 3, 9, 20, 70, 130}) ExpectPlainAnswer(random, {2, 2 * bank, 40, 50}, 4, {1, 2});
}

TEST_P(RotatedPsRoiAlign, LargeInputs) {
  RoiInputs random(1);
  for (int i = 0; i < 3; ++i) {
    ExpectPlainAnswer(random, {2, 6, 8, 8}, 4500, {1, 2});
    ExpectPlainAnswer(random, {1, 600, 6, 6}, 9, {2, 1});
    ExpectPlainAnswer(random, {1, 36, 64, 64}, 130, {2, 1});
  }
}

TEST_P(RotatedPsRoiAlign, ADiamondTakesAGridOfSamples) {
  // Sides of 2 pixels each way give 3 by 3 samples, at 3.5, 4 and 4.5.
  Request request = OnRamp(Diamond(0.25));
  Tensors outputs = Run(request);
  EXPECT_THAT(outputs.at("pooled").floats(), ElementsAre(49.5));
  EXPECT_THAT(outputs.at("argmax").integers(), ElementsAre(8));
  request.parameters["mode"] = "MEAN";
  outputs = Run(request);
  EXPECT_THAT(outputs.at("pooled").floats(), ElementsAre(44));
  EXPECT_THAT(outputs.at("argmax").integers(), ElementsAre(0));
}

TEST_P(RotatedPsRoiAlign, TheFirstOfEqualSamplesWins) {
  Request request = OnRamp(Diamond(0.37));
  request.inputs["features"] = Floats({1, 1, 8, 8}, std::vector<float>(64, 0.7F));
  EXPECT_THAT(Run(request).at("argmax").integers(), ElementsAre(0));
}

TEST_P(RotatedPsRoiAlign, SamplesOffTheMapMoveToItsEdge) {
  const Request request = OnRamp({2,  2,     2,  3,    3,  3,    3,  2,   //
                                  -3, -3,    -3, -2,   -2, -2,   -2, -3,  //
                                  0,  -3e38, 0,  3e38, 1,  3e38, 1,  -3e38});
  EXPECT_THAT(Run(request).at("pooled").floats(), ElementsAre(77, 0, 40));
}

TEST_P(RotatedPsRoiAlign, EmptyTensors) {
  Request request = OnRamp(Diamond(0.25));
  request.inputs["features"] = Floats({1, 1, 0, 8}, {});
  EXPECT_THAT(Run(request).at("pooled").floats(), ElementsAre(0));
  request.inputs["features"] = Floats({1, 0, 8, 8}, {});
  request.parameters["grid_height"] = int64_t{1'000'000};
  EXPECT_EQ(Run(request).at("argmax").shape, Shape({1, 1, 1'000'000, 0}));
}

TEST_P(RotatedPsRoiAlign, RefusesWrongRequests) {
  Request request = OnRamp(std::vector<float>(24));
  for (const int64_t order : {4, -2}) {
    request.inputs["orders"] = Integers({1, 3}, {0, order, 9});
    EXPECT_EQ(Refusal(request), "orders[0,1]: got " + std::to_string(order) + "; expected a corner from 0 to 3, or -1");
  }
  std::vector<float> quads(24);
  quads[21] = quads[23] = std::numeric_limits<float>::infinity();
  request.inputs["rois"] = Floats({1, 3, 8}, quads);
  EXPECT_EQ(Refusal(request), "rois[0,2,5]: got inf; expected a finite coordinate");
  request.parameters["grid_width"] = int64_t{2};
  EXPECT_THAT(Refusal(request), StartsWith("grid_height, grid_width: got 1 by 2"));
  request.inputs["orders"] = Integers({3}, {0, 0, 0});
  EXPECT_THAT(Refusal(request), StartsWith("orders: got shape [3]"));
  request.inputs["rois"] = Floats({3, 8}, quads);
  EXPECT_THAT(Refusal(request), StartsWith("rois: got shape [3,8]"));
}

TEST_P(RotatedPsRoiAlign, HoldsTheSampleLimits) {
  for (const float reach : {1e4F, 1e30F}) {
    EXPECT_THAT(Refusal(OnRamp(Diamond(reach)), ErrorCode::kResourceExhausted),
                AllOf(StartsWith("rois[0,0]: "), HasSubstr("--max-samples")));
  }
  std::vector<float> quads = Diamond(0.25);
  for (const float value : Diamond(0.0625)) quads.push_back(value);
  limits_.samples = (9 + 1) * (GetParam() == Device::kCpu ? 32 : 1);
  EXPECT_THAT(Run(OnRamp(quads)).at("pooled").floats(), ElementsAre(49.5, 44));
  --limits_.samples;
  EXPECT_THAT(Refusal(OnRamp(quads), ErrorCode::kResourceExhausted), HasSubstr("--max-samples"));
}

// Each bin is within its own limit, and the samples times the channels are within 2^34.
TEST_P(RotatedPsRoiAlign, HugeQuadsOnATinyMapAreRefused) {
  std::vector<float> quads;
  for (int i = 0; i < 250; ++i) std::ranges::copy(Diamond(250), std::back_inserter(quads));
  for (const int channels : {1, 16}) {
    Request request = OnRamp(quads);
    request.inputs["features"] = Floats({1, channels, 8, 8}, std::vector<float>(channels * 64));
    EXPECT_THAT(Refusal(request, ErrorCode::kResourceExhausted), StartsWith("rois: their samples are past"));
  }
}

}  // namespace
}  // namespace aftermath::test
