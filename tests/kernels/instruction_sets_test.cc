// The CPU back end's vector loops, which differ with the processor.
#include "tests/support/instruction_sets.h"

#include <cmath>
#include <cstring>
#include <numeric>

#include "tests/kernels/plain_nms.h"
#include "tests/support/device_test.h"
#include "tests/support/workloads.h"

namespace aftermath::test {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

Tensors OnCpu(const Request& request) { return RunOn(Device::kCpu, request); }

Request Detr(Workloads& random, int64_t queries, int64_t classes) {
  return {"detect",
          {{"head", random.Noise({2, queries, classes + 1}, -30, 8)}, {"boxes", random.Noise({2, queries, 4}, 0, 1)}},
          {{"layout", "DETR"}, {"num_classes", classes}, {"score_threshold", 0.0}}};
}

TEST(InstructionSets, AllGiveTheSameBits) {
  Workloads random(1);
  for (const Request& request :
       {random.Nms(2, 2001, 3, 200), random.Detect(2, 2500, 19, 100), random.Detect(1, 333, 80, 30, DType::kFp16),
        random.Detect(1, 333, 5, 30, DType::kBf16), Detr(random, 50, 91), random.PanopticMerge({2, 70, 130}, 9),
        random.PanopticDeeplab({2, 70, 130}, 9)}) {
    const Tensors expected = OnCpu(request);
    OnEachInstructionSet([&] { EXPECT_EQ(OnCpu(request), expected) << request.op; });
  }
}

TEST(InstructionSets, SoftmaxMatchesDoublePrecision) {
  constexpr int kQueries = 20;
  Workloads random(2);
  for (const int64_t classes : {1, 15, 16, 31, 32, 91, 128, 150}) {
    const Request request = Detr(random, kQueries, classes);
    const std::vector<float> logits = request.inputs.at("head").floats();
    const Detections found = ByImage(OnCpu(request)).front();
    ASSERT_EQ(found.size(), kQueries);
    for (const Detection& detection : found) {
      const auto row = std::span(logits).subspan(detection.index * (classes + 1), classes + 1);
      const double total =
          std::transform_reduce(row.begin(), row.end(), 0.0, std::plus(), [](double logit) { return std::exp(logit); });
      EXPECT_EQ(row[detection.label], std::ranges::max(row.first(classes)));
      EXPECT_NEAR(detection.score, std::exp(double{row[detection.label]}) / total, 1e-6);
    }
  }
}

TEST(InstructionSets, AllSeeHalfPrecisionNansAndInfinities) {
  constexpr int64_t kBoxes = 200;
  const auto with = [](const Shape& shape, int64_t position, uint16_t bits) {
    Tensor tensor = Floats(shape, std::vector<float>(shape.elements(), 0.5F), DType::kFp16);
    std::memcpy(&tensor.bytes[2 * position], &bits, 2);
    return tensor;
  };
  constexpr uint16_t kHalf = 0x3800;
  constexpr uint16_t kInfinity = 0x7c00;
  constexpr uint16_t kNegativeNan = 0xfe00;
  const auto nms = [&](uint16_t coordinate, uint16_t score, double threshold) {
    return OnCpu({"nms",
                  {{"boxes", with({kBoxes, 4}, 30, coordinate)}, {"scores", with({kBoxes}, 7, score)}},
                  {{"iou_threshold", 0.5}, {"score_threshold", threshold}}});
  };
  const Request detect{"detect",
                       {{"head", with({1, 24, kBoxes}, 9 * kBoxes + 3, kNegativeNan)}},
                       {{"layout", "YOLOV8"}, {"num_classes", 20}}};
  OnEachInstructionSet([&] {
    EXPECT_THAT([&] { nms(kHalf, kNegativeNan, 0); }, ThrowsMessage<Error>(HasSubstr("scores[7]: got NaN")));
    EXPECT_THAT([&] { nms(kInfinity, kHalf, 0); }, ThrowsMessage<Error>(HasSubstr("not finite")));
    EXPECT_THAT(nms(kHalf, kInfinity, 1e6).at("indices").integers(), testing::ElementsAre(7));
    EXPECT_THAT([&] { OnCpu(detect); }, ThrowsMessage<Error>(HasSubstr("head[0,9,3]: got NaN")));
  });
}

}  // namespace
}  // namespace aftermath::test
