#include <array>
#include <cmath>

#include "tests/kernels/panoptic_reference.h"
#include "tests/kernels/variants.h"
#include "tests/support/device_test.h"

namespace aftermath::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;
using List = std::vector<int64_t>;
using Values = std::vector<float>;

class PanopticDeeplab : public DeviceTest {
 protected:
  [[nodiscard]] List Labels(const Request& request) const { return Run(request).at("panoptic").integers(); }
};
AFTERMATH_ON_EACH_DEVICE(PanopticDeeplab);

// Every pixel is a thing of class 1 that votes for itself, under a window of 3 unless `parameters` say otherwise.
Request Things(const Shape& shape, const Values& heat, Parameters parameters = {}) {
  parameters.insert({{"thing_ids", List{1}}, {"nms_kernel", 3}});
  return {"panoptic_deeplab",
          {{"semantic", Integers(shape, List(heat.size(), 1))},
           {"centers", Floats(shape, heat)},
           {"offsets", Floats({shape[0], 2, shape[1], shape[2]}, Values(2 * heat.size()))}},
          parameters};
}

Request Row(const Values& heat, const Parameters& parameters = {}) {
  return Things({1, 1, std::ssize(heat)}, heat, parameters);
}

Request With(Request request, const std::string& name, const Tensor& input) {
  request.inputs[name] = input;
  return request;
}

Request WithChannelsLast(Request request) {
  request.parameters["channels_last"] = true;
  for (auto& [name, tensor] : request.inputs) {
    const Shape shape = tensor.shape;
    if (shape.rank() != 4) continue;
    const Values first = tensor.floats();
    const int64_t pixels = shape[2] * shape[3];
    Values last(first.size());
    for (int64_t i = 0; i < std::ssize(first); ++i) {
      last[(i / pixels / shape[1] * pixels + i % pixels) * shape[1] + i / pixels % shape[1]] = first[i];
    }
    tensor = Floats({shape[0], shape[2], shape[3], shape[1]}, last, tensor.dtype);
  }
  return request;
}

// Multiples of `step` from `-levels / 2` on. Few levels give ties and plateaus.
Tensor RandomSteps(std::mt19937& random, const Shape& shape, int levels, float step, int run,
                   DType dtype = DType::kFp32) {
  Values values;
  for (const int64_t level : RandomRuns(random, shape.elements(), run, Sequence(levels, -levels / 2))) {
    values.push_back(static_cast<float>(level) * step);
  }
  return Floats(shape, values, dtype);
}

TEST_P(PanopticDeeplab, PixelsJoinTheNearestCentreAndTheFirstOnATie) {
  const Request request = Row({0.5, 0, 0, 0, 0.9});
  EXPECT_THAT(Labels(request), ElementsAre(1001, 1001, 1001, 1002, 1002));
  EXPECT_THAT(Labels(With(request, "offsets", Floats({1, 2, 1, 5}, {0, 0, 0, 0, INFINITY, 3, 0, 0.5, -3, 0}))),
              ElementsAre(1002, 1001, 1002, 1001, 1001));
}

TEST_P(PanopticDeeplab, ACentreIsAboveTheThresholdAndTheMaximumOfItsWindow) {
  EXPECT_THAT(Labels(Row({0.5, 0, 0.75, 0, 0, 0.25}, {{"center_threshold", 0.25}})),
              ElementsAre(1001, 1001, 1002, 1002, 1002, 1002));
  EXPECT_THAT(Labels(Row({0.5, 0, 0.75, 0, 0, 0.25}, {{"nms_kernel", 5}})),
              ElementsAre(1001, 1001, 1001, 1001, 1002, 1002));
}

TEST_P(PanopticDeeplab, AFlatPeakIsOneCentre) {
  EXPECT_THAT(Labels(Row({0.25, 0.75, 0.75, 0.25})), testing::Each(1001));
  EXPECT_THAT(Labels(Things({1, 40, 50}, Values(2000, 1))), testing::Each(1001));
  EXPECT_THAT(Labels(Things({1, 2, 2}, {0, INFINITY, INFINITY, 0})), testing::Each(1001));
  // Equal peaks outside each other's windows are two.
  EXPECT_THAT(Labels(Row({0.75, 0, 0.75})), ElementsAre(1001, 1001, 1002));
}

// The heat is the Gaussian that Panoptic-DeepLab is trained on, around a point between pixels.
TEST_P(PanopticDeeplab, RoundingTheHeatSplitsNoObject) {
  constexpr int kObjects = 400;
  constexpr int kSide = 33;
  constexpr float kSigma = 8;
  std::mt19937 random(5);
  std::uniform_real_distribution<float> place(12, 20);
  std::uniform_real_distribution<float> confidence(0.3F, 1);
  Values heat;
  for (int object = 0; object < kObjects; ++object) {
    const auto [center_y, center_x, top] = std::array{place(random), place(random), confidence(random)};
    for (int y = 0; y < kSide; ++y) {
      for (int x = 0; x < kSide; ++x) {
        const float distance = std::hypot(static_cast<float>(y) - center_y, static_cast<float>(x) - center_x);
        heat.push_back(top * std::exp(-distance * distance / (2 * kSigma * kSigma)));
      }
    }
  }
  const Shape shape{kObjects, kSide, kSide};
  for (const DType dtype : {DType::kFp16, DType::kBf16}) {
    for (const int window : {3, 7, 13, 41}) {
      const Request request = With(Things(shape, heat, {{"nms_kernel", window}, {"with_segments", true}}), "centers",
                                   Floats(shape, heat, dtype));
      EXPECT_THAT(Run(request).at("segment_counts").integers(), testing::Each(1)) << Name(dtype) << " " << window;
    }
  }
}

TEST_P(PanopticDeeplab, LabelsWithClass255AndAHigherOneNeedAVoidLabel) {
  EXPECT_THAT(Refusal(With(Row({1, 0}), "semantic", Integers({1, 1, 2}, {255, 256}))), StartsWith("void_label: "));
}

TEST_P(PanopticDeeplab, TheHottestCentresStayAndTheEarlierOnATie) {
  const Tensors outputs =
      Run(Row({0.5, 0.5, 0.5, 0, 0.75}, {{"nms_kernel", 1}, {"max_centers", 3}, {"with_segments", true}}));
  EXPECT_THAT(outputs.at("panoptic").integers(), ElementsAre(1001, 1002, 1002, 1003, 1003));
  EXPECT_THAT(outputs.at("segment_scores").floats(), ElementsAre(0.5, 0.5, 0.75));
}

TEST_P(PanopticDeeplab, WithoutCentresThingsAreVoid) {
  EXPECT_THAT(Labels(With(Row({0, 0, 0}), "semantic", Integers({1, 1, 3}, {1, 2, 1}))),
              ElementsAre(255000, 2000, 255000));
}

TEST_P(PanopticDeeplab, LogitsGiveTheLowestOfTheBestClasses) {
  const Tensor logits = Floats({1, 3, 1, 3}, {-INFINITY, 0, 1, -INFINITY, 2, 1, -INFINITY, 2, 3});
  EXPECT_THAT(Labels(With(Row({0, 1, 0}), "semantic", logits)), ElementsAre(0, 1001, 2000));
}

TEST_P(PanopticDeeplab, TheFirstNanIsNamed) {
  const Request good = Things({2, 1, 2}, {0, 1, 1, 0});
  const Tensor planes = Floats({2, 2, 1, 2}, {0, 0, 0, 0, 0, NAN, NAN, 0});
  EXPECT_THAT(Refusal(With(good, "semantic", planes)), StartsWith("semantic[1,0,0,1]: got NaN"));
  EXPECT_THAT(Refusal(With(good, "offsets", planes)), StartsWith("offsets[1,0,0,1]: got NaN"));
  EXPECT_THAT(Refusal(WithChannelsLast(With(good, "offsets", planes))), StartsWith("offsets[1,0,0,1]: got NaN"));
  EXPECT_THAT(Refusal(With(good, "centers", Floats({2, 1, 2}, {0, NAN, NAN, 0}, DType::kFp16))),
              StartsWith("centers[0,0,1]: got NaN"));
  EXPECT_THAT(Labels(With(With(good, "offsets", planes), "semantic", Integers({2, 1, 2}, {1, 1, 0, 0}))),
              ElementsAre(1001, 1001, 0, 0));
}

TEST_P(PanopticDeeplab, AWrongRequestNamesItsField) {
  const Request good = Row({1, 0});
  EXPECT_THAT(Refusal(Row({1}, {{"nms_kernel", 4}})), StartsWith("nms_kernel: got 4"));
  EXPECT_THAT(Refusal(Row({1}, {{"nms_kernel", 257}})), StartsWith("nms_kernel: got 257"));
  EXPECT_THAT(Refusal(Row({1}, {{"max_centers", 0}})), StartsWith("max_centers: got 0"));
  EXPECT_THAT(Refusal(With(good, "semantic", Integers({1, 1, 2}, {1, -1}))), StartsWith("semantic[0,0,1]: got -1"));
  EXPECT_THAT(Refusal(With(good, "semantic", Floats({1, 1, 2}, {1, 1}))), StartsWith("semantic: got FP32 of shape"));
  EXPECT_THAT(Refusal(With(good, "semantic", Floats({1, 256, 1, 2}, Values(512)))), StartsWith("void_label: "));
  EXPECT_THAT(Refusal(With(good, "centers", Floats({1, 2, 1}, {1, 1}))), StartsWith("centers: got shape [1,2,1]"));
  EXPECT_THAT(Refusal(With(good, "offsets", Floats({1, 1, 2, 2}, Values(4)))), HasSubstr("expected [1,2,1,2]"));
}

TEST_P(PanopticDeeplab, WorkIsLimitedOverTheBatch) {
  const Request request = Things({2, 1, 4}, Values(8, 1), {{"nms_kernel", 1}, {"max_centers", 3}});
  limits_.center_tests = 24;
  EXPECT_THAT(Labels(request), ElementsAre(1001, 1002, 1003, 1003, 1001, 1002, 1003, 1003));
  for (const int64_t limit : {23, 3}) {
    limits_.center_tests = limit;
    EXPECT_THAT(Refusal(request, ErrorCode::kResourceExhausted), HasSubstr("--max-center-tests"));
  }
}

TEST_P(PanopticDeeplab, EmptyMapsKeepTheirShape) {
  for (const Shape& shape : {Shape{0, 4, 4}, Shape{3, 0, 4}}) {
    const Request request = Things(shape, {}, {{"with_segments", true}});
    EXPECT_EQ(Run(request), PlainDeeplab(request));
  }
}

TEST_P(PanopticDeeplab, RandomHeadsOfEveryTypeAndLayoutMatchThePlainSteps) {
  constexpr std::array kFloats = {DType::kFp32, DType::kFp16, DType::kBf16};
  constexpr std::array kIntegers = {DType::kUint8, DType::kUint16, DType::kInt32, DType::kInt64};
  std::mt19937 random(3);
  const auto pick = [&](const auto& choices) { return choices[random() % choices.size()]; };
  for (const int window : {1, 3, 3, 5, 7, 7, 9, 13, 13, 15, 15, 17, 19, 25, 31, 33, 41, 63, 129, 255}) {
    SCOPED_TRACE(window);
    const int64_t n = pick(std::array{1, 2, 40});
    const int64_t h = pick(Sequence(n == 40 ? 6 : 45, 1));
    const int64_t w = pick(Sequence(n == 40 ? 9 : 100, 1));
    const int64_t classes = pick(std::array{2, 19, 70});
    const Request request{
        "panoptic_deeplab",
        {{"semantic", pick(std::array{true, false})
                          ? RandomSteps(random, {n, classes, h, w}, 9, 1, 30, pick(kFloats))
                          : Integers({n, h, w}, RandomRuns(random, n * h * w, 30, Sequence(4)), pick(kIntegers))},
         {"centers", RandomSteps(random, {n, 1, h, w}, pick(std::array{3, 40, 1000}), 0.25, pick(std::array{1, 20}),
                                 pick(kFloats))},
         {"offsets", RandomSteps(random, {n, 2, h, w}, 9, pick(Values{0, 0.5, 0.37, 11}), 5, pick(kFloats))}},
        {{"thing_ids", List{1, 3}},
         {"nms_kernel", window},
         {"center_threshold", pick(std::array{-1.0, 0.1})},
         {"max_centers", pick(std::array{1, 7, 300})},
         {"stuff_area_limit", 10},
         {"ids_per_class", window % 4 == 1},
         {"with_segments", true}}};
    const Tensors expected = PlainDeeplab(request);
    EXPECT_EQ(Run(request), expected);
    EXPECT_EQ(Run(WithChannelsLast(request)), expected);
  }
}

TEST_P(PanopticDeeplab, LargeWindowsFindEveryPeak) {
  std::mt19937 random(4);
  for (const int window : {3, 5, 7, 11, 13, 15, 17, 23, 31, 49, 101, 255}) {
    SCOPED_TRACE(window);
    Values heat = RandomSteps(random, {9000}, 200, 1, 3).floats();
    for (float& value : heat) value = random() % window == 0 ? value : 0;
    const Request request = Things({1, 30, 300}, heat, {{"nms_kernel", window}, {"label_divisor", 10000}});
    EXPECT_EQ(Run(request), PlainDeeplab(request));
  }
}

TEST_P(PanopticDeeplab, ScatteredVotesFindTheNearestOfManyCentres) {
  std::mt19937 random(7);
  const Request request = With(Things({1, 100, 70}, RandomSteps(random, {7000}, 999, 1, 1).floats()), "offsets",
                               RandomSteps(random, {1, 2, 100, 70}, 9, 20.5, 400));
  EXPECT_EQ(Run(request), PlainDeeplab(request));
}

TEST_P(PanopticDeeplab, EveryVariantGivesThePlainAnswer) {
  std::mt19937 random(8);
  const Values heat = RandomSteps(random, {200 * 200}, 999, 1, 2).floats();
  const Tensor offsets = RandomSteps(random, {1, 2, 200, 200}, 9, 20.5, 400);
  for (const auto& [window, centers] : {std::pair{1, 30}, {5, 400}}) {
    const Request request =
        With(Things({1, 200, 200}, heat, {{"nms_kernel", window}, {"max_centers", centers}}), "offsets", offsets);
    const Tensors expected = PlainDeeplab(request);
    AtEachExtreme("deeplab.", [&] { EXPECT_EQ(Run(request), expected); });
  }
}

TEST_P(PanopticDeeplab, LargePlateausKeepTheirFirstCentres) {
  Values heat(size_t{2} * 250 * 300, 1);
  heat[70000] = heat[149999] = 2;
  const Request request =
      Things({2, 250, 300}, heat, {{"nms_kernel", 1}, {"max_centers", 20}, {"with_segments", true}});
  EXPECT_EQ(Run(request), PlainDeeplab(request));
}

TEST_P(PanopticDeeplab, LargeAmountsOfWorkTakeSeveralRounds) {
  // The upper 60 rows are centres, of which the last row takes all the pixels below it.
  constexpr int64_t kSide = 540;
  constexpr int64_t kCenters = 60 * kSide;
  List expected = Sequence(kSide * kSide, 100001);
  for (int64_t i = kCenters; i < kSide * kSide; ++i) expected[i] = expected[i - kSide];
  EXPECT_EQ(Labels(Things({1, kSide, kSide}, Values(kSide * kSide, 1),
                          {{"nms_kernel", 1}, {"max_centers", kCenters}, {"label_divisor", 100000}})),
            expected);
}

}  // namespace
}  // namespace aftermath::test
