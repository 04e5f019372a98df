// The values of roi_pool and roi_align.
#include <array>
#include <cmath>
#include <limits>

#include "tests/kernels/roi_reference.h"
#include "tests/kernels/variants.h"
#include "tests/support/device_test.h"
#include "tests/support/instruction_sets.h"

namespace aftermath::test {
namespace {

using testing::Each;
using testing::ElementsAre;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

struct Case {
  std::string op;
  Tensor features;  // Channels first, whichever way they are sent.
  std::vector<float> rois;
  Bins bins;
  bool channels_last = false;

  [[nodiscard]] Request request() const {
    Request request{op,
                    {{"features", channels_last ? ChannelsLast(features) : features},
                     {"rois", Floats({std::ssize(rois) / 5, 5}, rois)}},
                    {{"pooled_height", int64_t{bins.height}},
                     {"pooled_width", int64_t{bins.width}},
                     {"spatial_scale", double{bins.scale}},
                     {"channels_last", channels_last}}};
    if (op == "roi_align")
      request.parameters.insert({{"sampling_ratio", int64_t{bins.ratio}}, {"aligned", bins.aligned}});
    return request;
  }

  [[nodiscard]] std::vector<float> Expected() const {
    const std::vector<float> values = features.floats();
    const Shape& shape = features.shape;
    std::vector<float> pooled;
    for (size_t i = 0; i < rois.size(); i += 5) {
      for (int64_t channel = 0; channel < shape[1]; ++channel) {
        const Plane plane{&values[(std::lround(rois[i]) * shape[1] + channel) * shape[2] * shape[3]],
                          static_cast<int>(shape[2]), static_cast<int>(shape[3])};
        (op == "roi_pool" ? PlainRoiPool : PlainRoiAlign)(plane, {rois[i + 1], rois[i + 2], rois[i + 3], rois[i + 4]},
                                                          bins, pooled);
      }
    }
    return pooled;
  }
};

// A sampling ratio at which the GPU makes tables even for a small request.
constexpr int kManySamples = 9;

Case RandomCase(RoiInputs& random, const std::string& op, const Shape& shape, int rois, int height, int width) {
  Case made{op,
            random.Noise(shape, random.OneOf({DType::kFp32, DType::kFp32, DType::kFp16, DType::kBf16})),
            {},
            {height, width, random.OneOf({1.0F, 0.25F, 0.3F}), random.OneOf({0, 0, 1, 2, 2, 3, kManySamples}),
             random.Int(0, 1) == 1},
            random.Int(0, 2) == 0};
  for (int i = 0; i < rois; ++i) {
    const Corners box =
        random.Box(static_cast<float>(shape[2]) / made.bins.scale, static_cast<float>(shape[3]) / made.bins.scale);
    made.rois.insert(made.rois.end(), {static_cast<float>(random.Int(0, static_cast<int>(shape[0]) - 1)), box[0],
                                       box[1], box[2], box[3]});
  }
  return made;
}

Case SmallRandomCase(unsigned seed) {
  RoiInputs random(seed);
  const Shape shape = {random.Int(1, 3), random.OneOf({1, 2, 3, 8, 16, 19, 40}), random.OneOf({1, 5, 16, 23}),
                       random.OneOf({1, 3, 16, 37})};
  const int rois = random.OneOf({1, 4, 20});
  const int height = random.OneOf({1, 2, 7});
  return RandomCase(random, seed % 2 == 0 ? "roi_pool" : "roi_align", shape, rois, height, random.OneOf({1, 3, 7}));
}

class RoiPooling : public DeviceTest {
 protected:
  [[nodiscard]] Tensor Pool(const Case& given) const { return Run(given.request()).at("pooled"); }

  void ExpectPlainAnswer(const Case& given) const {
    SCOPED_TRACE(given.op + " of " + std::string(Name(given.features.dtype)) + given.features.shape.ToString() +
                 (given.channels_last ? " last" : "") + ", ratio " + std::to_string(given.bins.ratio));
    const Tensor pooled = Pool(given);
    const Shape shape = {std::ssize(given.rois) / 5, given.features.shape[1], given.bins.height, given.bins.width};
    ASSERT_EQ(pooled.shape, shape);
    ASSERT_EQ(pooled.dtype, given.features.dtype);
    const std::vector<float> expected = given.Expected();
    if (given.op == "roi_align") {
      EXPECT_TRUE(IsNear(pooled, expected));
    } else {
      EXPECT_TRUE(pooled == Floats(shape, expected, pooled.dtype)) << IsNear(pooled, expected, 0).message();
    }
  }

  // For both operators and layouts, and fixed and adaptive sampling.
  void ExpectPlainAnswers(const Shape& shape, int rois, int height, int width) const {
    RoiInputs random(rois);
    Case given = RandomCase(random, "", shape, rois, height, width);
    for (const bool channels_last : {false, true}) {
      for (const int ratio : {-1, 0, 2, kManySamples}) {
        given.op = ratio < 0 ? "roi_pool" : "roi_align";
        given.bins.ratio = ratio;
        given.channels_last = channels_last;
        ExpectPlainAnswer(given);
      }
    }
  }
};
AFTERMATH_ON_EACH_DEVICE(RoiPooling);

// The planes cross the shared memory that a kernel has unasked. It comes first, as a process keeps what it was granted.
TEST_P(RoiPooling, PlanesOfGrowingSize) {
  for (const char* op : {"roi_pool", "roi_align"}) {
    for (const int height : {20, 22, 24, 26, 28}) {
      RoiInputs random(0);
      Case given = RandomCase(random, op, {1, 2, height, 38}, 720, 7, 7);
      given.bins.ratio = 1;
      ExpectPlainAnswer(given);
    }
  }
}

TEST_P(RoiPooling, SamplesAreNotHalfAPixelOff) {
  Case given{"roi_align", Floats({1, 1, 1, 4}, {0, 1, 2, 3}), {0, 1, 0, 3, 1}, {1, 2, 1, 1, true}};
  EXPECT_THAT(Pool(given).floats(), ElementsAre(1, 2));
  given.bins.aligned = false;
  EXPECT_THAT(Pool(given).floats(), ElementsAre(1.5, 2.5));
}

TEST_P(RoiPooling, CornersRoundHalvesAwayFromZero) {
  const Tensor ramp = Floats({1, 1, 1, 5}, {1, 2, 3, 4, 5});
  for (const auto& [x, largest] : {std::pair{0.49999997F, 1}, {0.5F, 2}, {2.5F, 4}, {-0.49999997F, 1}, {-0.5F, 0}}) {
    EXPECT_THAT(Pool({"roi_pool", ramp, {0, x, 0, x, 0}, {1, 1}}).floats(), ElementsAre(largest)) << x;
  }
}

TEST_P(RoiPooling, DefaultsAreAdaptiveUnalignedAndUnscaled) {
  RoiInputs random(1);
  const Case given{"roi_align", random.Noise({1, 2, 12, 12}), {0, 0.5, 1, 10, 9}, {2, 2}};
  Request request = given.request();
  request.parameters = {{"pooled_height", int64_t{2}}, {"pooled_width", int64_t{2}}};
  EXPECT_TRUE(IsNear(Run(request).at("pooled"), given.Expected()));
}

TEST_P(RoiPooling, MatchesThePlainImplementation) {
  for (unsigned seed = 0; seed < 120; ++seed) ExpectPlainAnswer(SmallRandomCase(seed));
}

TEST_P(RoiPooling, EveryVariantGivesThePlainAnswer) {
  RoiInputs random(6);
  std::vector<Case> cases;
  // Small bins, large bins, many RoIs on a small map, and enough channels for the GPU to prepare tables.
  for (const auto& [channels, side, rois, bins] :
       {std::array{3, 20, 9, 3}, {19, 70, 5, 2}, {1, 70, 9, 2}, {9, 9, 70, 7}, {90, 130, 2, 7}}) {
    for (const int ratio : {-1, 0, 2, kManySamples}) {
      cases.push_back(
          RandomCase(random, ratio < 0 ? "roi_pool" : "roi_align", {1, channels, side / 2, side}, rois, bins, bins));
      cases.back().bins.ratio = ratio;
    }
  }
  std::vector<std::pair<Request, std::vector<float>>> answers;
  answers.reserve(cases.size());
  for (const Case& given : cases) answers.emplace_back(given.request(), given.Expected());
  AtEachExtreme("roi.", [&] {
    for (const auto& [request, expected] : answers) EXPECT_TRUE(IsNear(Run(request).at("pooled"), expected));
  });
}

TEST_P(RoiPooling, ManyRoisOnASmallMap) { ExpectPlainAnswers({2, 9, 10, 13}, 340, 7, 8); }
TEST_P(RoiPooling, ManyChannels) { ExpectPlainAnswers({1, 300, 6, 7}, 5, 2, 3); }
TEST_P(RoiPooling, MoreBinsThanATableHolds) { ExpectPlainAnswers({1, 8, 9, 40}, 2, 2, 1300); }
TEST_P(RoiPooling, AVeryWideMap) { ExpectPlainAnswers({1, 8, 3, 3000}, 12, 2, 3); }
TEST_P(RoiPooling, APhoto) { ExpectPlainAnswers({1, 3, 20, 400}, 12, 40, 4); }
TEST_P(RoiPooling, APhotoInFewBins) { ExpectPlainAnswers({2, 4, 90, 400}, 12, 3, 2); }
TEST_P(RoiPooling, FewChannelsInFewBins) { ExpectPlainAnswers({2, 7, 64, 50}, 30, 7, 5); }
TEST_P(RoiPooling, ManyOutputs) { ExpectPlainAnswers({2, 19, 60, 70}, 150, 7, 7); }
TEST_P(RoiPooling, ManyOutputsOfAPhoto) { ExpectPlainAnswers({1, 4, 150, 200}, 45, 28, 28); }
TEST_P(RoiPooling, ManyRoisOfFewBins) { ExpectPlainAnswers({2, 70, 25, 37}, 1000, 1, 2); }
TEST_P(RoiPooling, FewLargeBins) { ExpectPlainAnswers({2, 19, 90, 130}, 9, 5, 3); }
TEST_P(RoiPooling, AVeryTallMap) { ExpectPlainAnswers({1, 8, 3000, 3}, 12, 3, 2); }
TEST_P(RoiPooling, LargeMap) { ExpectPlainAnswers({2, 5, 260, 300}, 60, 7, 7); }
TEST_P(RoiPooling, LargeBatch) { ExpectPlainAnswers({65, 43, 3, 4}, 1700, 2, 1); }
TEST_P(RoiPooling, LargeNumberOfRois) { ExpectPlainAnswers({3, 4, 9, 11}, 9000, 2, 2); }

// Enough bins to fill a GPU, both narrow and wide.
TEST_P(RoiPooling, FewChannelsInManySmallBins) {
  RoiInputs random(3);
  Case given = RandomCase(random, "roi_pool", {2, 5, 60, 700}, 200, 40, 40);
  for (const bool channels_last : {false, true}) {
    given.channels_last = channels_last;
    ExpectPlainAnswer(given);
  }
}

TEST_P(RoiPooling, LargeOutputs) {
  RoiInputs random(5);
  for (const char* op : {"roi_pool", "roi_align"}) {
    Case given = RandomCase(random, op, {2, 1024, 3, 12}, 240, 2, 2);
    given.bins.ratio = 1;
    ExpectPlainAnswer(given);
  }
}

TEST_P(RoiPooling, TheMaximumSkipsNanAndHasOneZero) {
  for (const DType dtype : {DType::kFp32, DType::kFp16, DType::kBf16}) {
    for (const auto& [rois, height] : {std::pair{1, 6}, {340, 6}, {3, 450}}) {
      RoiInputs random(rois);
      std::vector<float> values(20 * height * 20);
      for (float& value : values) value = random.OneOf({kNan, kNan, -0.0F, -0.0F, 0.0F, -kInfinity, -1e-7F, -3.0F});
      values[7] = kInfinity;
      Case given = RandomCase(random, "roi_pool", {1, 20, height, 20}, rois, 5, 7);
      given.features = Floats(given.features.shape, values, dtype);
      for (const bool channels_last : {false, true}) {
        given.channels_last = channels_last;
        ExpectPlainAnswer(given);
      }
    }
  }
}

TEST_P(RoiPooling, ANanReachesOnlyTheBinsThatSampleIt) {
  for (const auto& [channels, height, pairs] : {std::array{1, 1, 1}, {16, 1, 1}, {16, 100, 250}}) {
    std::vector<float> values(channels * height * 40, 1);
    for (size_t i = 0; i < values.size(); i += 40) values[i + 10] = values[i + 25] = values[i + 39] = kNan;
    Case given{"roi_align", Floats({1, channels, height, 40}, values), {}, {height == 1 ? 1 : 9, 2, 1, 2}};
    // The samples are at 5, 15, 25 and 35; and then at 35 and off the map.
    for (int i = 0; i < pairs; ++i) given.rois.insert(given.rois.end(), {0, 0, 0, 40, 1, 0, 30, 0, 70, 1});
    const std::vector<float> pooled = Pool(given).floats();
    EXPECT_EQ(pooled[0], 1);
    EXPECT_TRUE(std::isnan(pooled[1]));
    EXPECT_THAT(std::vector(pooled.end() - 2, pooled.end()), ElementsAre(0.5, 0));
  }
}

TEST_P(RoiPooling, ARoiFarLargerThanTheMapKeepsItsValues) {
  RoiInputs random(2);
  for (const char* op : {"roi_pool", "roi_align"}) {
    const Case given{op, random.Noise({1, 8, 9, 11}), {0, -700.3, -40, 900, 75, 0, -20000, 2, 6, 7}, {2, 3}};
    ExpectPlainAnswer(given);
  }
}

TEST_P(RoiPooling, AnEnormousRoiCostsNoMoreThanTheMap) {
  limits_.samples = 8 * 10 * 10 * (GetParam() == Device::kCpu ? 10 : 1);
  const Tensor features = Floats({1, 8, 4, 4}, std::vector<float>(8 * 16, 5));
  for (const float reach : {1e7F, 1e9F, 1e20F, std::numeric_limits<float>::max()}) {
    Case given{"roi_pool", features, {0, -reach, -reach, reach, reach}, {3, 3, 2}};
    const std::vector<float> pooled = Pool(given).floats();
    EXPECT_THAT(std::vector(pooled.begin(), pooled.begin() + 9), ElementsAre(0, 0, 0, 0, 5, 0, 0, 0, 0)) << reach;
    given.op = "roi_align";
    EXPECT_TRUE(IsNear(Pool(given), std::vector<float>(8 * 9))) << reach;
    given.bins.ratio = 2;
    EXPECT_THAT(Pool(given).floats(), Each(0)) << reach;
  }
}

TEST_P(RoiPooling, EmptyTensorsKeepTheirRank) {
  for (const char* op : {"roi_pool", "roi_align"}) {
    EXPECT_EQ(Pool({op, Floats({1, 2, 1, 1}, {1, 2}), {}, {7, 5}}).shape, Shape({0, 2, 7, 5}));
    EXPECT_EQ(Pool({op, Floats({0, 2, 4, 4}, {}), {}, {7, 5}}).shape, Shape({0, 2, 7, 5}));
    EXPECT_EQ(Pool({op, Floats({1, 0, 4, 4}, {}), {0, 0, 0, 2, 2}, {7, 5}}).shape, Shape({1, 0, 7, 5}));
    for (const Shape& shape : {Shape{1, 16, 0, 4}, Shape{1, 16, 4, 0}}) {
      const Tensor pooled = Pool({op, Floats(shape, {}), {0, -1, -1, 2, 2}, {2, 2, 1, 2}});
      EXPECT_EQ(pooled, Floats({1, 16, 2, 2}, std::vector<float>(64)));
    }
  }
}

TEST_P(RoiPooling, RoisPastTheirShareOfTheLimitAreStillDone) {
  RoiInputs random(3);
  for (const char* op : {"roi_pool", "roi_align"}) {
    for (const auto& [rois, bins] : {std::pair{5, 2}, {150, 2}, {5, 1}}) {
      Case given{op, random.Noise({1, 8, 20, 20}), {}, {bins, bins}};
      for (int i = 0; i < rois; ++i) {
        const float edge = i % 4 == 1 ? 20 : 2;
        given.rois.insert(given.rois.end(), {0, 0, 0, edge, edge});
      }
      limits_.samples = rois * 8 * 200 * (GetParam() == Device::kCpu ? 2 : 1);
      ExpectPlainAnswer(given);
    }
  }
}

TEST(RoiPoolingRounds, LargeRequestsTakeSeveral) {
  if (!WhyNoGpu().empty()) GTEST_SKIP() << "needs a GPU: " << WhyNoGpu();
  RoiInputs random(4);
  Case given{"roi_pool", random.Noise({1, 16, 256, 256}), {0, 0, 0, 255, 255}, {2, 2}};
  const std::vector<float> once = given.Expected();
  std::vector<float> expected = once;
  for (int i = 0; i < 12000; ++i) {
    given.rois.insert(given.rois.end(), {0, 0, 0, 255, 255});
    expected.insert(expected.end(), once.begin(), once.end());
  }
  EXPECT_TRUE(IsNear(RunOn(Device::kCuda, given.request()).at("pooled"), expected, 0));
}

using RoiPoolingOnCpu = RoiPooling;
INSTANTIATE_TEST_SUITE_P(Devices, RoiPoolingOnCpu, testing::Values(Device::kCpu), DeviceName);

TEST_P(RoiPoolingOnCpu, EveryInstructionSetMatchesThePlainImplementation) {
  OnEachInstructionSet([&] {
    for (unsigned seed = 200; seed < 230; ++seed) ExpectPlainAnswer(SmallRandomCase(seed));
  });
}

TEST_P(RoiPooling, EveryHalfPrecisionValueSurvives) {
  for (const DType dtype : {DType::kFp16, DType::kBf16}) {
    Tensor features{dtype, {1, 16, 64, 64}, {}};
    for (int bits = 0; bits < 1 << 16; ++bits) {
      features.bytes.insert(features.bytes.end(), {static_cast<std::byte>(bits), static_cast<std::byte>(bits >> 8)});
    }
    OnEachInstructionSet([&] { ExpectPlainAnswer({"roi_pool", features, {0, 0, 0, 63, 63}, {64, 64}}); });
  }
}

}  // namespace
}  // namespace aftermath::test
