// The CPU back end's vector loops, which differ with the processor.
#include "tests/support/instruction_sets.h"

#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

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
  for (const int64_t classes : {1, 15, 31, 32, 91}) {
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

// Each box has a partner, later in the order, whose IoU with it is within a few roundings of the threshold.
Detections PairsAtTheThreshold(float threshold, float unit, float origin, std::mt19937& random) {
  constexpr int kPairs = 150;
  const auto real = [&](float low, float high) { return std::uniform_real_distribution(low, high)(random); };
  Detections boxes;
  for (int pair = 0; pair < kPairs; ++pair) {
    const std::array corner{origin + real(0, 1000) * unit, origin + real(0, 1000) * unit};
    const std::array size{std::exp(real(0, 5)) * unit, std::exp(real(0, 5)) * unit};
    std::array box{corner[0], corner[1], corner[0] + size[0], corner[1] + size[1]};
    boxes.push_back({box, real(0.5F, 1), 0, std::ssize(boxes)});

    const float iou = threshold * real(1 - 1e-6F, 1 + 1e-6F);
    const size_t axis = random() % 2;
    if (random() % 2 == 0) {
      box[axis] += size[axis] * (1 - iou);
    } else {
      for (const size_t end : {axis, axis + 2}) box[end] += size[axis] * (1 - iou) / (1 + iou);
    }
    boxes.push_back({box, real(0, 0.5F), 0, std::ssize(boxes)});
  }
  return boxes;
}

TEST(InstructionSets, NoneSkipsAPairThatJustPassesTheThreshold) {
  std::mt19937 random(3);
  for (const float unit : {1e-21F, 1e-16F, 1e-3F, 1.0F, 1e12F}) {
    for (const double threshold : {0.0, 0.0005, 0.3, 0.5, 0.9}) {
      const float origin = random() % 2 == 0 ? 0 : -1e5F * unit;
      const Detections offered = PairsAtTheThreshold(static_cast<float>(threshold), unit, origin, random);
      std::vector<float> boxes;
      std::vector<float> scores;
      for (const Detection& detection : offered) {
        boxes.insert(boxes.end(), detection.box.begin(), detection.box.end());
        scores.push_back(detection.score);
      }
      const Request request{
          "nms",
          {{"boxes", Floats({std::ssize(scores), 4}, boxes)}, {"scores", Floats({std::ssize(scores)}, scores)}},
          {{"iou_threshold", threshold}, {"pixel_inclusive", unit == 1 && random() % 2 == 0}}};
      const Detections expected = PlainNms(offered, request.parameters);
      OnEachInstructionSet(
          [&] { EXPECT_TRUE(ByImage(OnCpu(request)).front() == expected) << unit << " " << threshold; });
    }
  }
}

}  // namespace
}  // namespace aftermath::test
