// `nms` on small cases whose answers are known: the faults that other implementations have had, and every refusal.
#include <cmath>
#include <numbers>
#include <numeric>
#include <thread>

#include "kernels/core/runner.h"
#include "tests/kernels/nms_request.h"
#include "tests/support/device_test.h"
#include "tests/support/workloads.h"

namespace aftermath::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;
using testing::Pointwise;
using testing::StartsWith;

constexpr float kQuarterTurn = std::numbers::pi_v<float> / 2;

Request Oriented(const std::vector<float>& values, Parameters parameters) {
  parameters["box_format"] = "CXCYWHR";
  return Boxes(values, parameters, 5);
}

Request Disjoint(int count, const Parameters& parameters = {}) {
  std::vector<float> values;
  for (int i = 0; i < count; ++i) values.insert(values.end(), {2.0F * i, 0, 2.0F * i + 1, 1});
  return Boxes(values, parameters);
}

Request With(Request request, const std::string& name, const Tensor& tensor) {
  request.inputs[name] = tensor;
  return request;
}

class Nms : public DeviceTest {
 protected:
  [[nodiscard]] std::vector<int64_t> Kept(const Request& request) const {
    return Run(request).at("indices").integers();
  }
};
AFTERMATH_ON_EACH_DEVICE(Nms);

TEST_P(Nms, HalfPrecisionAreasDoNotOverflow) {
  const std::vector<float> boxes = {0, 0, 300, 300, 0, 0, 300, 290};
  EXPECT_THAT(Kept(With(Boxes(boxes), "boxes", Floats({2, 4}, boxes, DType::kFp16))), ElementsAre(0));
}

TEST_P(Nms, ClassesNeverMeetWhateverTheCoordinates) {
  EXPECT_THAT(Kept(With(Boxes({0, 0, 10, 10, -11, -11, -1, -1}), "labels", Integers({2}, {0, 1}))), ElementsAre(0, 1));
}

TEST_P(Nms, TiesGoToTheLowerIndex) {
  const Request request = Boxes({0, 0, 10, 10, 0, 0, 10, 10, 0, 0, 10, 10});
  EXPECT_THAT(Kept(With(request, "scores", Floats({3}, {0.5, 0.5, 0.5}))), ElementsAre(0));
  EXPECT_THAT(Kept(With(request, "scores", Floats({3}, {-0.0F, 0, 0}))), ElementsAre(0));
}

TEST_P(Nms, DisjointBoxesAlwaysStay) {
  EXPECT_THAT(Kept(Boxes({0, 0, 1, 1, 5, 5, 6, 6}, {{"iou_threshold", 0.0}})), ElementsAre(0, 1));
  EXPECT_THAT(Kept(Boxes({0, 0, 0.1, 0.1, 0.2, 0, 0.3, 0.1})), ElementsAre(0, 1));
  EXPECT_THAT(Kept(Boxes({0, 0, 0, 0, 9, 9, 9, 9}, {{"pixel_inclusive", true}})), ElementsAre(0, 1));
  EXPECT_THAT(Kept(Boxes({3, 3, 3, 3, 3, 3, 3, 3}, {{"iou_threshold", 0.0}})), ElementsAre(0, 1));
}

TEST_P(Nms, PixelBoxesThatShareOnlyAnEdgeOverlap) {
  // Enough boxes that the GPU first rules out distant ones, and the edge at both kinds of zero.
  std::vector<float> boxes = {-0.0F, 0, 1, 1, -1, 50, -0.0F, 51};
  for (int i = 1; i <= 8; ++i) boxes.insert(boxes.end(), {10.0F * i, 0, 10.0F * i, 0});
  boxes.insert(boxes.end(), {-1, 0, -0.0F, 1, 0, 50, 1, 51});
  EXPECT_EQ(Kept(Boxes(boxes, {{"pixel_inclusive", true}, {"iou_threshold", 0.1}})).size(), 10);
}

TEST_P(Nms, LargeCountsHaveNoHiddenCap) {
  for (const int count : {6000, 12000, 32768, 32769}) {
    std::vector<int64_t> all(count);
    std::iota(all.begin(), all.end(), 0);
    EXPECT_EQ(Kept(Disjoint(count)), all);
  }
}

TEST_P(Nms, EveryOtherBoxOfALongChainStays) {
  for (const int length : {100, 1100}) {
    std::vector<float> boxes;
    std::vector<int64_t> even;
    for (int i = 0; i < length; ++i) {
      boxes.insert(boxes.end(), {1.0F * i, 0, i + 4.0F, 1});
      if (i % 2 == 0) even.push_back(i);
    }
    EXPECT_EQ(Kept(Boxes(boxes)), even);
  }
}

TEST_P(Nms, AnEmptyResultKeepsItsRank) {
  for (const Request& request : {Disjoint(3, {{"score_threshold", 9.0}}), Disjoint(0)}) {
    const Tensors outputs = Run(request);
    EXPECT_EQ(outputs.at("boxes"), Floats({0, 4}, {}));
    EXPECT_EQ(outputs.at("counts"), Integers({1}, {0}));
  }
  EXPECT_EQ(Run(With(Disjoint(3), "scores", Floats({0, 3}, {}))).at("counts"), Integers({1}, {0}));
}

TEST_P(Nms, InfiniteScoresAreScores) {
  const Tensor scores = Floats({3}, {-INFINITY, INFINITY, 0});
  EXPECT_THAT(Kept(With(Disjoint(3), "scores", scores)), ElementsAre(1, 2, 0));
  EXPECT_THAT(Kept(With(Disjoint(3, {{"score_threshold", -HUGE_VAL}}), "scores", scores)), ElementsAre(1, 2));
  EXPECT_THAT(Kept(With(Disjoint(3, {{"score_threshold", HUGE_VAL}}), "scores", scores)), ElementsAre());
}

TEST_P(Nms, GlobalIndicesCountOverTheBatch) {
  const Request request = With(Disjoint(4, {{"global_indices", true}}), "box_counts", Integers({3}, {1, 0, 3}));
  EXPECT_THAT(Kept(request), ElementsAre(0, 1, 2, 3));
  Request even = Disjoint(4, {{"global_indices", true}, {"max_detections", int64_t{1}}});
  even.inputs["boxes"].shape = {2, 2, 4};
  even.inputs["scores"].shape = {2, 2};
  EXPECT_THAT(Kept(even), ElementsAre(0, 2));
}

TEST_P(Nms, MapsBoxesBackToTheImage) {
  const auto mapped = [&](const char* resize) {
    const Request request = Boxes({100, 150, 700, 300},
                                  {{"resize", resize}, {"input_height", int64_t{640}}, {"input_width", int64_t{640}}});
    return Run(With(request, "image_sizes", Integers({1, 2}, {720, 1280}))).at("boxes").floats();
  };
  EXPECT_THAT(mapped("LETTERBOX"), ElementsAre(200, 20, 1280, 320));
  EXPECT_THAT(mapped("TOP_LEFT"), ElementsAre(200, 300, 1280, 600));
  EXPECT_THAT(mapped("STRETCH"), Pointwise(FloatNear(1e-4), {200.0, 168.75, 1280.0, 337.5}));
}

TEST_P(Nms, OrientedBoxesMeetAsPolygons) {
  // A square and the same square turned by 45 degrees have an IoU of 1 / sqrt(2); crossed bars have 1 / 19.
  const std::vector<float> squares = {5, 5, 2, 2, 0, 5, 5, 2, 2, kQuarterTurn / 2};
  EXPECT_THAT(Kept(Oriented(squares, {{"iou_threshold", 0.7070}})), ElementsAre(0));
  EXPECT_THAT(Kept(Oriented(squares, {{"iou_threshold", 0.7072}})), ElementsAre(0, 1));
  const std::vector<float> bars = {
      0, 0, 10, 1, 0.3, 0, 0, 10, 1, 0.3F + kQuarterTurn, 0, 0, 1, 10, 0.3F - kQuarterTurn};
  EXPECT_THAT(Kept(Oriented(bars, {{"iou_threshold", 0.0526}})), ElementsAre(0));
  EXPECT_THAT(Kept(Oriented(bars, {{"iou_threshold", 0.0527}})), ElementsAre(0, 1));
  EXPECT_THAT(Kept(Oriented({0, 0, 10, 1, 0.7, 0, 1.4, 10, 1, 0.7}, {{"iou_threshold", 0.0}})), ElementsAre(0, 1));

  const Tensors outputs = Run(Oriented({1, 2, -6, 4, kQuarterTurn}, {}));
  EXPECT_THAT(outputs.at("oriented_boxes").floats(), ElementsAre(1, 2, 6, 4, kQuarterTurn));
  EXPECT_THAT(outputs.at("boxes").floats(), Pointwise(FloatNear(1e-5), {-1, -1, 3, 5}));
}

TEST_P(Nms, UnderProbIouSuppressedBoxesSuppress) {
  // Neighbours have a ProbIoU of 0.608, and the outer two 0.302.
  const std::vector<float> row = {0, 0, 3, 3, 0, 1, 0, 3, 3, 0, 2, 0, 3, 3, 0};
  EXPECT_THAT(Kept(Oriented(row, {{"overlap", "PROB_IOU"}, {"iou_threshold", 0.60}})), ElementsAre(0));
  EXPECT_THAT(Kept(Oriented(row, {{"overlap", "PROB_IOU"}, {"iou_threshold", 0.62}})), ElementsAre(0, 1, 2));
  EXPECT_THAT(Kept(Oriented(row, {{"iou_threshold", 0.4}})), ElementsAre(0, 2));
}

TEST_P(Nms, NamesTheFirstBadValue) {
  EXPECT_THAT(Refusal(Boxes({NAN, 0, 1, 1, 5, 5, 9, INFINITY})), StartsWith("boxes[0,0]: box 0 is not finite"));
  EXPECT_THAT(Refusal(Boxes({3e38, 0, 3e38, 1}, {{"box_format", "XYWH"}})), HasSubstr("box 0"));
  EXPECT_THAT(Refusal(Oriented({0, 0, 1, 1, 0, 0, 0, 1, 1, NAN}, {})), HasSubstr("box 1"));
  std::vector<float> scores(20000);
  scores[19999] = scores[7001] = NAN;
  for (const DType dtype : {DType::kFp32, DType::kFp16, DType::kBf16}) {
    EXPECT_THAT(Refusal(With(Disjoint(10, {{"score_threshold", 0.5}}), "scores", Floats({2000, 10}, scores, dtype))),
                StartsWith("scores[700,1]: got NaN"));
  }
  std::fill(scores.begin() + 3, scores.end(), NAN);
  EXPECT_THAT(Refusal(With(Disjoint(10), "scores", Floats({2000, 10}, scores))), StartsWith("scores[0,3]: got NaN"));
  EXPECT_THAT(Refusal(With(Disjoint(2), "labels", Integers({2}, {0, -1}))), StartsWith("labels[1]: got -1"));
  EXPECT_THAT(Refusal(With(Disjoint(1), "labels", Integers({1}, {1LL << 31}, DType::kInt64))), StartsWith("labels[0]"));
  EXPECT_THAT(Refusal(With(Disjoint(1, {{"class_thresholds", std::vector{0.5}}}), "labels", Integers({1}, {1}))),
              HasSubstr("class_thresholds"));
  EXPECT_THAT(Refusal(With(Disjoint(2), "box_counts", Integers({2}, {3, -1}))), StartsWith("box_counts[0]: got 3"));
  EXPECT_THAT(Refusal(With(Disjoint(3), "box_counts", Integers({2}, {1, 1}))), HasSubstr("a sum of 2; expected 3"));
  const Request fitted = Disjoint(0, {{"input_height", int64_t{9}}, {"input_width", int64_t{9}}});
  EXPECT_THAT(Refusal(With(fitted, "image_sizes", Integers({1, 2}, {5, 0}))), StartsWith("image_sizes[0,1]: got 0"));
}

TEST_P(Nms, ABoxThatIsNoCandidateMayBeAnything) {
  EXPECT_THAT(Kept(Boxes({0, 0, 1, 1, NAN, 0, 1, 1}, {{"score_threshold", 1.5}})), ElementsAre(0));
}

TEST_P(Nms, RefusesParametersWithNoMeaning) {
  const std::vector<std::pair<Parameters, std::string>> cases = {
      {{{"iou_threshold", 1.5}}, "iou_threshold"},
      {{{"score_threshold", std::nan("")}}, "score_threshold"},
      {{{"top_k", int64_t{0}}}, "top_k"},
      {{{"max_per_class", int64_t{-2}}}, "max_per_class"},
      {{{"max_detections", int64_t{0}}}, "max_detections"},
      {{{"background_class", int64_t{1}}}, "background_class"},
      {{{"eta", 0.0}}, "eta"},
      {{{"eta", 0.9}, {"class_agnostic", true}}, "eta"},
      {{{"class_thresholds", std::vector{0.1, 0.2}}}, "class_thresholds"},
      {{{"class_thresholds", std::vector{0.1}}, {"score_threshold", 0.1}}, "class_thresholds"},
      {{{"box_format", "YXYX"}}, "box_format"},
      {{{"box_format", "CXCYWHR"}}, "boxes"},
      {{{"overlap", "PROB_IOU"}}, "overlap"},
      {{{"soft_nms", "CUBIC"}}, "soft_nms"},
      {{{"soft_nms", "GAUSSIAN"}, {"sigma", 0.0}}, "sigma"},
      {{{"soft_nms", "LINEAR"}, {"eta", 0.9}}, "eta"},
      {{{"soft_nms", "LINEAR"}, {"score_threshold", -0.1}}, "score_threshold"},
      {{{"soft_nms", "LINEAR"}, {"class_thresholds", std::vector{-0.1}}}, "class_thresholds"},
      {{{"classes_last", true}}, "scores"}};
  for (const auto& [parameters, field] : cases) EXPECT_THAT(Refusal(Disjoint(2, parameters)), StartsWith(field + ": "));

  Request request = Disjoint(2);
  EXPECT_THAT(Refusal(With(request, "scores", Floats({2, 3}, std::vector<float>(6)))), HasSubstr("classes_last"));
  EXPECT_THAT(Refusal(With(request, "scores", Integers({2}, {1, 2}))), StartsWith("scores: got dtype INT32"));
  EXPECT_THAT(Refusal(With(With(request, "scores", Floats({1, 2}, {1, 2})), "labels", Integers({2}, {0, 0}))),
              StartsWith("labels: "));
  EXPECT_THAT(Refusal(With(request, "image_sizes", Integers({1, 2}, {5, 5}))), StartsWith("input_height: "));
  request.parameters.clear();
  EXPECT_THAT(Refusal(request), StartsWith("iou_threshold: "));
}

TEST_P(Nms, RefusesTooMuchWorkAtTheSameTestOnBothDevices) {
  const auto refused = [&](const Request& request) { return Refusal(request, ErrorCode::kResourceExhausted); };
  limits_.iou_tests = 100 * 99 / 2;
  const auto heap = [](int count) { return Boxes(std::vector<float>(4 * count), {{"pixel_inclusive", true}}); };
  EXPECT_THAT(Kept(heap(100)), ElementsAre(0));
  EXPECT_THAT(refused(heap(101)), AllOf(HasSubstr("4950"), HasSubstr("--max-iou-tests")));
  EXPECT_EQ(Kept(Disjoint(3000)).size(), 3000);
  EXPECT_EQ(Kept(Disjoint(100, {{"eta", 0.9}, {"iou_threshold", 0.7}})).size(), 100);
  EXPECT_THAT(refused(Disjoint(101, {{"eta", 0.9}, {"iou_threshold", 0.7}})), HasSubstr("--max-iou-tests"));
  EXPECT_EQ(Kept(Disjoint(3000, {{"max_detections", int64_t{100}}})).size(), 100);

  // With a cap the work shows only as it is done: here each copy after the first costs one test.
  const auto copies = [](int count) {
    return Boxes(std::vector<float>(4 * count), {{"pixel_inclusive", true}, {"max_detections", int64_t{2}}});
  };
  EXPECT_THAT(Kept(copies(4951)), ElementsAre(0));
  EXPECT_THAT(refused(copies(4952)), HasSubstr("--max-iou-tests"));
}

TEST_P(Nms, RefusesTooManyImages) {
  limits_.images = 2;
  EXPECT_THAT(Refusal(With(Disjoint(0), "box_counts", Integers({3}, {0, 0, 0})), ErrorCode::kResourceExhausted),
              HasSubstr("--max-images"));
}

// On the GPU these take the sorted route, and their teams are more than there is room for.
TEST_P(Nms, LargeRequestsOnManyThreadsAllGetTheirAnswer) {
  constexpr int kThreads = 6;
  const bool on_gpu = GetParam() == Device::kCuda;
  Request request = Workloads(1).Crowd(on_gpu ? 8300 : 500, /*oriented=*/true);
  request.parameters["max_per_class"] = int64_t{8299};  // That rules out the spatial index.
  const Tensor expected = Run(request).at("indices");
  const int repeats = on_gpu ? 300 : 2;
  std::vector<std::jthread> threads(kThreads);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      Runner runner({GetParam(), {}});
      for (int i = 0; i < repeats; ++i) {
        const std::vector<Result> results = runner.Run("nms", request.arguments());
        ASSERT_TRUE(CopyOf(*std::ranges::find(results, "indices", &Result::name)) == expected);
      }
    });
  }
}

TEST_P(Nms, LargeRequestStopsWhenItsCallerGivesUp) {
  Runner runner({GetParam(), {}});
  int checks = 0;
  const auto give_up = [&] {
    if (++checks > 4) throw Error(ErrorCode::kCancelled, "gave up");
  };
  const Request heavy = Workloads(1).Crowd(90000, /*oriented=*/true);
  EXPECT_THAT([&] { runner.Run("nms", heavy.arguments(), give_up); }, testing::ThrowsMessage<Error>("gave up"));
  EXPECT_THAT(CopyOf(runner.Run("nms", Disjoint(2).arguments()).at(0)).integers(), ElementsAre(2));
}

}  // namespace
}  // namespace aftermath::test
