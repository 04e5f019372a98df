// What roi_pool and roi_align refuse, and in which words.
#include <limits>

#include "kernels/core/registry.h"
#include "kernels/runtime/job.h"
#include "tests/support/device_test.h"

namespace aftermath::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;
using testing::ThrowsMessage;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr std::array kOperators = {"roi_pool", "roi_align"};

Request Pooling(const std::string& op, const std::vector<float>& rois, const Shape& shape = {1, 8, 10, 10}) {
  return {op,
          {{"features", Floats(shape, std::vector<float>(shape.elements()))},
           {"rois", Floats({std::ssize(rois) / 5, 5}, rois)}},
          {{"pooled_height", int64_t{2}}, {"pooled_width", int64_t{2}}}};
}

Request With(Request request, const std::string& name, const Parameter& value) {
  request.parameters[name] = value;
  return request;
}

class RoiRefusals : public DeviceTest {
 protected:
  // Plans a request whose tensors are too large to make.
  void PlanOnly(const Shape& features, int64_t rois, int64_t side) const {
    const Arguments arguments = Arguments()
                                    .SetInput("features", {DType::kFp32, features})
                                    .SetInput("rois", {DType::kFp32, {rois, 5}})
                                    .Set("pooled_height", side)
                                    .Set("pooled_width", side);
    const Job job(FindOperator("roi_align").MakePlan(arguments, {GetParam(), limits_}));
  }
};
AFTERMATH_ON_EACH_DEVICE(RoiRefusals);

TEST_P(RoiRefusals, AnEmptyTensorCannotClaimEndlessChannelsOrRois) {
  const Request no_images{"rotated_ps_roi_align",
                          {{"features", Floats({0, 1, 1, 1}, {})}, {"rois", Floats({0, INT32_MAX, 8}, {})}},
                          {{"grid_height", int64_t{1}}, {"grid_width", int64_t{1}}}};
  EXPECT_THAT(Refusal(no_images, ErrorCode::kResourceExhausted), HasSubstr("1073741824 RoIs"));
  EXPECT_THAT([&] { PlanOnly({1, INT32_MAX, 0, 1}, 0, 1); }, ThrowsMessage<Error>(HasSubstr("values in one map")));
}

TEST_P(RoiRefusals, AnImageIndexOutsideTheBatch) {
  for (const char* op : kOperators) {
    EXPECT_EQ(Refusal(Pooling(op, {3, 0, 0, 2, 2})),
              "rois[0,0]: got 3; expected an image index, a whole number from 0 to below 1");
    for (const float index : {1.0F, -1.0F, 0.5F, -0.5F, 3e9F, kInfinity, kNan}) {
      EXPECT_THAT(Refusal(Pooling(op, {0, 0, 0, 2, 2, index, 0, 0, 2, 2})), StartsWith("rois[1,0]: "));
    }
    for (const Shape& empty : {Shape{0, 8, 4, 4}, Shape{1, 0, 4, 4}, Shape{1, 8, 0, 0}}) {
      EXPECT_THAT(Refusal(Pooling(op, {1, 0, 0, 2, 2}, empty)), StartsWith("rois[0,0]: "));
    }
  }
}

TEST_P(RoiRefusals, TheFirstOfSeveralFaults) {
  for (const char* op : kOperators) {
    for (const int count : {6, 600}) {
      std::vector<float> rois(count * 5);
      rois[count * 5 - 1] = kNan;
      rois[4 * 5] = 7;
      rois[3 * 5 + 4] = kNan;
      rois[3 * 5 + 2] = -kInfinity;
      EXPECT_EQ(Refusal(Pooling(op, rois)), "rois[3,2]: got -inf; expected a finite coordinate");
    }
  }
}

TEST_P(RoiRefusals, WrongShapesAndParameters) {
  for (const char* op : kOperators) {
    const Request good = Pooling(op, {0, 0, 0, 2, 2});
    Request request = good;
    request.inputs["rois"] = Floats({1, 4}, {0, 0, 2, 2});
    EXPECT_THAT(Refusal(request), StartsWith("rois: got shape [1,4]; expected [R,5]"));
    EXPECT_EQ(Refusal(Pooling(op, {}, {8, 4, 4})), "features: got shape [8,4,4]; expected [N,C,H,W]");
    EXPECT_THAT(Refusal(With(good, "pooled_width", int64_t{0})), StartsWith("pooled_width: got 0"));
    for (const double scale : {0.0, -1.0, 1e60}) {
      EXPECT_THAT(Refusal(With(good, "spatial_scale", scale)), StartsWith("spatial_scale: "));
    }
    EXPECT_THAT(Refusal(With(good, "sampling_ratio", int64_t{-2})), StartsWith("sampling_ratio: "));
  }
}

TEST_P(RoiRefusals, TheSampleLimitIsExact) {
  for (const char* op : kOperators) {
    // The large RoI counts its 10 pixels and 2 bins on each axis; the one off the map only its bins.
    const Request request = Pooling(op, {0, 0, 0, 50, 50, 0, 20, 20, 30, 30});
    const int64_t samples = 8 * (12 * 12 + 2 * 2);
    // The CPU reads so narrow a map one value at a time, after it has made each RoI's tables.
    limits_.samples = GetParam() == Device::kCpu ? samples * 8 + (12 + 12 + 2 + 2) * 32 : samples;
    EXPECT_EQ(Run(request).at("pooled").shape, Shape({2, 8, 2, 2}));
    --limits_.samples;
    EXPECT_THAT(Refusal(request, ErrorCode::kResourceExhausted),
                AllOf(HasSubstr(std::to_string(limits_.samples)), HasSubstr("--max-samples")));
  }
}

// Each request has under 2^34 samples, and would take a core tens of seconds.
TEST(RoiRefusalsOnCpu, SlowLoopsCountForMore) {
  const auto whole_maps = [](const char* op, const Shape& shape, int count, float height, float width) {
    std::vector<float> rois;
    for (int i = 0; i < count; ++i) rois.insert(rois.end(), {0, 0, 0, width, height});
    return With(With(Pooling(op, rois, shape), "pooled_height", 1), "pooled_width", 1);
  };
  const Request few_channels_last =
      With(whole_maps("roi_pool", {1, 300, 300, 3}, 60'000, 300, 300), "channels_last", true);
  const Request one_column = whole_maps("roi_align", {1, 1, 1 << 18, 1}, 30'000, 1 << 18, 1);
  const Request sparse_samples =
      With(whole_maps("roi_align", {1, 1, 2048, 2048}, 1'000'000 / 8, 2048, 2048), "sampling_ratio", 300);
  for (const Request& request : {few_channels_last, one_column, sparse_samples}) {
    EXPECT_THAT([&] { RunOn(Device::kCpu, request); },
                testing::Throws<Error>(testing::Property(&Error::limit, Limit::kSamples)));
  }
}

TEST_P(RoiRefusals, AFaultOutranksTheSampleLimit) {
  limits_.samples = 10;
  EXPECT_THAT(Refusal(Pooling("roi_pool", {0, 0, 0, 9, 9, 0, 0, 0, 9, kNan})), StartsWith("rois[1,4]: "));
}

TEST_P(RoiRefusals, AHugeSamplingRatio) {
  for (const int64_t ratio : {5000, 100'000, 2'000'000'000}) {
    EXPECT_THAT(
        Refusal(With(Pooling("roi_align", {0, 0, 0, 2, 2}), "sampling_ratio", ratio), ErrorCode::kResourceExhausted),
        HasSubstr("--max-samples"));
  }
}

TEST_P(RoiRefusals, SizesPast32Bits) {
  const auto memory = testing::Throws<Error>(testing::Property(&Error::limit, Limit::kRequestBytes));
  EXPECT_THAT([&] { PlanOnly({1, 256, 8, 8}, 172'000, 7); }, memory);
  EXPECT_THAT([&] { PlanOnly({1, 1, 8, 8}, 1, 2'000'000'000); }, memory);
  limits_.request_bytes = int64_t{1} << 40;
  EXPECT_THAT([&] { PlanOnly({1, 1, 8, 8}, 1, 50'000); }, ThrowsMessage<Error>(HasSubstr("values for one RoI")));
  EXPECT_THAT([&] { PlanOnly({1, 3, 30'000, 30'000}, 1, 7); }, ThrowsMessage<Error>(HasSubstr("values in one map")));
  EXPECT_THAT([&] { PlanOnly({1, 1, 1, 20'000'000}, 1, 7); }, ThrowsMessage<Error>(HasSubstr("height and width")));
}

// Walking these maps' rows would take hours.
TEST_P(RoiRefusals, AMapWithoutColumnsCostsNothing) {
  constexpr int64_t kImages = 4096;
  const Tensor features = Floats({kImages, 64, 1 << 24, 0}, {});
  const Request quads{"rotated_ps_roi_align",
                      {{"features", features}, {"rois", Floats({kImages, 1, 8}, std::vector<float>(kImages * 8))}},
                      {{"grid_height", int64_t{8}}, {"grid_width", int64_t{8}}}};
  EXPECT_THAT(Run(quads).at("pooled").floats(), testing::Each(0));

  std::vector<float> rois;
  for (int image = 0; image < kImages; ++image) rois.insert(rois.end(), {static_cast<float>(image), 0, 0, 1, 1 << 24});
  for (const char* op : kOperators) {
    EXPECT_THAT(Run(Pooling(op, rois, features.shape)).at("pooled").floats(), testing::Each(0));
  }

  const Tensor zeros = Floats({1, kImages}, std::vector<float>(kImages));
  std::vector<float> boxes;
  for (int box = 0; box < kImages; ++box) boxes.insert(boxes.end(), {0, 0, 1, 1 << 24});
  const Request masks{"mask_targets",
                      {{"rois", Floats({1, kImages, 4}, boxes)},
                       {"masks", Floats({1, 1, 1 << 24, 0}, {})},
                       {"matches", zeros},
                       {"classes", zeros}},
                      {{"num_classes", int64_t{1}},
                       {"mask_height", int64_t{1}},
                       {"mask_width", int64_t{1}},
                       {"sampling_ratio", int64_t{0}}}};
  EXPECT_THAT(Run(masks).at("targets").floats(), testing::Each(0));
}

}  // namespace
}  // namespace aftermath::test
