// `detect` against plain decoding followed by the plain suppression, and on cases whose answers are known.
#include <cmath>
#include <numbers>
#include <numeric>
#include <random>

#include "tests/kernels/detect_request.h"
#include "tests/kernels/plain_nms.h"
#include "tests/support/device_test.h"

namespace aftermath::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;
using testing::Pointwise;
using testing::StartsWith;

Detections PlainYolo(std::span<const std::vector<float>> rows, bool objectness, int classes, bool multi_label) {
  Detections offered;
  for (int anchor = 0; anchor < std::ssize(rows); ++anchor) {
    const std::vector<float>& r = rows[anchor];
    Detections of_anchor;
    for (int label = 0; label < classes; ++label) {
      of_anchor.push_back({{r[0] - r[2] / 2, r[1] - r[3] / 2, r[0] + r[2] / 2, r[1] + r[3] / 2},
                           objectness ? r[4] * r[5 + label] : r[4 + label],
                           label,
                           anchor});
    }
    if (!multi_label) of_anchor = {*std::ranges::max_element(of_anchor, {}, &Detection::score)};
    offered.insert(offered.end(), of_anchor.begin(), of_anchor.end());
  }
  return offered;
}

class Detect : public DeviceTest {
 protected:
  int Below(int limit) { return static_cast<int>(random_() % limit); }

  // Multiples of a quarter or of 1/32, which every float type holds exactly, and which often tie.
  Rows RandomRows(int count, int channels) {
    Rows rows(count, std::vector<float>(channels));
    for (auto& row : rows) {
      for (int i = 0; i < channels; ++i)
        row[i] = i < 4 ? Below(200) / 4.0F : (Below(5) == 0 ? Below(33) : Below(4)) / 32.0F;
    }
    return rows;
  }

  void CheckRandomYolo(int most_anchors) {
    const bool objectness = Below(2) == 0;
    const int images = 1 + Below(3);
    const int classes = std::array{1, 3, 20, 80, 97}[Below(5)];
    const int extras = Below(3);
    const int channels = (objectness ? 5 : 4) + classes + extras;
    int anchors = (1 + Below(most_anchors / 8)) * 8 + Below(2) * Below(8);
    if (anchors == channels) ++anchors;
    const bool multi_label = Below(3) == 0;
    const Rows rows = RandomRows(images * anchors, channels);

    Request request{"detect",
                    {{"head", Head(rows, Below(2) == 0, images, static_cast<DType>(Below(3)))}},
                    {{"layout", objectness ? "YOLOV5" : "YOLOV8"},
                     {"num_classes", classes},
                     {"extra_channels", extras},
                     {"multi_label", multi_label},
                     {"score_threshold", Below(5) / 4.0},
                     {"iou_threshold", 0.5},
                     {"max_detections", std::array{-1, 7, 300}[Below(3)]}}};
    if (Below(4) == 0) request.parameters["keep_classes"] = std::vector<int64_t>{classes - 1, 0};
    SCOPED_TRACE(testing::PrintToString(request.parameters) + testing::PrintToString(request.inputs));

    const Tensors outputs = Run(request);
    std::vector<Detections> expected;
    std::vector<float> expected_extras;
    for (int image = 0; image < images; ++image) {
      const auto of_image = std::span(rows).subspan(image * anchors, anchors);
      expected.push_back(PlainNms(PlainYolo(of_image, objectness, classes, multi_label), request.parameters));
      for (const Detection& kept : expected.back()) {
        expected_extras.insert(expected_extras.end(), of_image[kept.index].end() - extras, of_image[kept.index].end());
      }
    }
    EXPECT_EQ(ByImage(outputs), expected);
    EXPECT_EQ(outputs.at("extras"), Floats({outputs.at("scores").shape[0], extras}, expected_extras));
  }

  std::mt19937 random_{4};
};
AFTERMATH_ON_EACH_DEVICE(Detect);

TEST_P(Detect, RandomHeadsMatchPlainDecoding) {
  for (int i = 0; i < 30 && !HasFailure(); ++i) CheckRandomYolo(40);
}

TEST_P(Detect, LargeRandomHeadsMatchPlainDecoding) {
  for (int i = 0; i < 60 && !HasFailure(); ++i) CheckRandomYolo(i < 6 ? 3000 : 400);
}

TEST_P(Detect, LargeHeadReadsTheSameAlongEitherAxis) {
  const Rows rows = RandomRows(8400, 84);
  Request request = Call("YOLOV8", 80, rows);
  const Tensors expected = Run(request);
  EXPECT_THAT(expected.at("counts").integers(), ElementsAre(300));
  request.inputs["head"] = Head(rows, true);
  EXPECT_EQ(Run(request), expected);
}

TEST_P(Detect, EachFamilyHasItsOwnDefaults) {
  // The first two have an IoU of 0.6.
  const auto kept = [&](const Request& request) { return Run(request).at("indices").integers(); };
  EXPECT_THAT(kept(Call("YOLOV8", 1, {{4, 4, 8, 8, 0.9}, {6, 4, 8, 8, 0.8}, {50, 4, 8, 8, 0.25}})), ElementsAre(0, 1));
  EXPECT_THAT(kept(Call("YOLOV5", 1, {{4, 4, 8, 8, 1, 0.9}, {6, 4, 8, 8, 1, 0.8}, {50, 4, 8, 8, 0.5, 0.5}})),
              ElementsAre(0));
  EXPECT_THAT(kept(Call("END_TO_END", 3, {{0, 0, 8, 8, 0.3, 2}, {0, 0, 8, 8, 0.8, 2}, {0, 0, 8, 8, 0.2, -1}})),
              ElementsAre(1, 0));
}

TEST_P(Detect, DecodesYoloxOverItsThreeGrids) {
  Rows rows(32 + 8 + 2, {0, 0, 0, 0, 0, 1});
  rows[9] = {0.5, 0.25, 0, std::numbers::ln2_v<float>, 0.9, 1};
  rows[32 + 7] = {0, 0, 0, 0, 0.8, 1};
  rows[41] = {0.5, 0.5, -1, 0, 0.7, 1};
  const Request request = Call("YOLOX", 1, rows, {{"input_height", 32}, {"input_width", 64}});
  const float half = 16 / std::numbers::e_v<float>;
  EXPECT_THAT(Run(request).at("boxes").floats(),
              Pointwise(FloatNear(1e-5), std::vector<float>{8, 2, 16, 18, 40, 8, 56, 24, 48 - half, 0, 48 + half, 32}));

  Request sparse = Call("YOLOX", 1, {rows[41], rows[9], rows[39]}, request.parameters);
  sparse.inputs["anchor_indices"] = Integers({1, 3}, {41, 9, 39});
  EXPECT_EQ(Run(sparse), Run(request));
  sparse.inputs["anchor_indices"] = Integers({1, 3}, {41, 42, 39});
  EXPECT_THAT(Refusal(sparse), "anchor_indices[0,1]: got 42; expected 0 to 41");
  EXPECT_THAT(Refusal(Call("YOLOX", 1, {rows[0]}, request.parameters)), HasSubstr("got 1 anchors; expected 42"));
}

TEST_P(Detect, AnchorsSentInAnyOrderGiveTheSameAnswer) {
  const Rows rows = RandomRows(200, 7);
  const Tensors expected = Run(Call("YOLOV8", 3, rows));
  std::vector<int64_t> order(rows.size());
  std::iota(order.begin(), order.end(), 0);
  for (int pass = 0; pass < 2; ++pass, std::ranges::shuffle(order, random_)) {
    Rows sent;
    for (const int64_t anchor : order) sent.push_back(rows[anchor]);
    Request request = Call("YOLOV8", 3, sent);
    request.inputs["anchor_indices"] = Integers({1, 200}, order, DType::kUint16);
    EXPECT_EQ(Run(request), expected);
  }
}

TEST_P(Detect, DetrTakesASoftmaxWithANoObjectClass) {
  Request request = Call("DETR", 2, {{0, std::log(6.0F), 0}, {1, 1, 5}, {-INFINITY, 30, 0}});
  request.inputs["boxes"] = Floats({1, 3, 4}, {0.5, 0.5, 0.5, 0.25, 0, 0, 1, 1, 1, 0.5, 0.5, 0.5});
  request.inputs["image_sizes"] = Integers({1, 2}, {100, 200});
  const Tensors outputs = Run(request);
  EXPECT_THAT(outputs.at("indices").integers(), ElementsAre(2, 0));
  EXPECT_THAT(outputs.at("scores").floats(), Pointwise(FloatNear(1e-6), {1.0, 0.75}));
  EXPECT_THAT(outputs.at("boxes").floats(), ElementsAre(150, 25, 200, 75, 50, 37.5, 150, 62.5));

  request.parameters.insert({{"multi_label", true}, {"score_threshold", 0.1}});
  EXPECT_THAT(Run(request).at("classes").integers(), ElementsAre(1, 1, 0));
}

TEST_P(Detect, RtDetrTakesTheBestSigmoidsOfAllClasses) {
  Request request = Call("RT_DETR", 3, {{0, 2, 1e-3}, {3, -9, -9}});
  request.inputs["boxes"] = Floats({1, 2, 4}, std::vector<float>(8, 0.5));
  const Tensors outputs = Run(request);
  EXPECT_THAT(outputs.at("classes").integers(), ElementsAre(0, 1, 2));
  EXPECT_THAT(outputs.at("scores").floats(), Pointwise(FloatNear(1e-6), {0.952574, 0.880797, 0.50025}));
  request.parameters["multi_label"] = false;
  EXPECT_THAT(Run(request).at("classes").integers(), ElementsAre(0, 1));
}

TEST_P(Detect, KeypointsAndOrientedBoxesComeBackInTheImagesPixels) {
  const auto run = [&](const Rows& rows, Parameters parameters) {
    parameters.insert({{"input_height", 640}, {"input_width", 640}});
    Request request = Call("YOLOV8", 1, rows, parameters);
    request.inputs["image_sizes"] = Integers({1, 2}, {720, 1280});
    return Run(request);
  };
  const Tensors pose = run({{320, 320, 10, 10, 0.9, 100, 150, 0.7, 700, 0, 0.2}}, {{"num_keypoints", 2}});
  EXPECT_EQ(pose.at("keypoints"), Floats({1, 2, 3}, {200, 20, 0.7, 1280, 0, 0.2}));
  EXPECT_EQ(pose.at("extras"), Floats({1, 6}, {100, 150, 0.7, 700, 0, 0.2}));
  EXPECT_EQ(run({{320, 130, 30, 10, 0.9, 0.5}}, {{"oriented", true}}).at("oriented_boxes"),
            Floats({1, 5}, {640, -20, 60, 20, 0.5}));
}

TEST_P(Detect, LargeOrientedHeadsGiveTheCpusBits) {
  for (const char* overlap : {"IOU", "PROB_IOU"}) {
    for (const auto& [anchors, agnostic] : {std::pair(2500, false), {2500, true}, {12000, false}}) {
      Request request = Call("YOLOV8", 30, RandomRows(anchors, 35),
                             {{"oriented", true},
                              {"overlap", overlap},
                              {"class_agnostic", agnostic},
                              {"top_k", 350},
                              {"max_detections", -1}});
      const Tensors outputs = Run(request);
      EXPECT_EQ(outputs, RunOn(Device::kCpu, request));
      EXPECT_THAT(outputs.at("scores").shape[0], AllOf(testing::Gt(10), testing::Lt(anchors * 0.99)));
    }
  }
}

TEST_P(Detect, NamesTheFirstBadValue) {
  Rows rows = RandomRows(64, 25);
  rows[50][7] = rows[40][22] = NAN;
  for (const bool multi_label : {false, true}) {
    EXPECT_THAT(Refusal(Call("YOLOV8", 21, rows, {{"multi_label", multi_label}})), StartsWith("head[0,7,50]: got NaN"));
    EXPECT_THAT(Refusal(Call("YOLOV5", 20, rows, {{"multi_label", multi_label}})),
                StartsWith("head[0,40,22]: got NaN"));
  }
  EXPECT_THAT(Refusal(Call("YOLOV5", 1, {{0, 0, 1, 1, NAN, 0}})), StartsWith("head[0,0,4]: got NaN"));
  EXPECT_THAT(Refusal(Call("YOLOV8", 1, {{0, 0, 1, 1, 1}, {0, 0, INFINITY, 1, 1}})), HasSubstr("box 1 is not finite"));
  EXPECT_THAT(Refusal(Call("END_TO_END", 3, {{0, 0, 1, 1, 0.9, 1.5}})), StartsWith("head[0,0,5]: got 1.5"));
  for (const float logit : {NAN, INFINITY}) {
    Request request = Call("DETR", 2, {{0, logit, 0}});
    request.inputs["boxes"] = Floats({1, 1, 4}, {0, 0, 1, 1});
    EXPECT_THAT(Refusal(request), StartsWith("head[0,0,1]: got "));
  }
}

TEST_P(Detect, RefusesWhatHasNoMeaning) {
  const Rows rows = RandomRows(9, 6);
  EXPECT_THAT(Refusal(Call("YOLOV8", 80, rows)), AllOf(HasSubstr("sizes 6 and 9"), HasSubstr("84")));
  EXPECT_THAT(Refusal(Call("YOLOX", 1, rows)), StartsWith("input_height: "));
  EXPECT_THAT(Refusal(Call("DETR", 5, rows)), StartsWith("boxes: "));
  EXPECT_THAT(Refusal(Call("END_TO_END", 5, rows, {{"multi_label", true}})), StartsWith("multi_label: "));
  EXPECT_THAT(Refusal(Call("YOLOV8", 2, rows, {{"keep_classes", std::vector<int64_t>{2}}})),
              StartsWith("keep_classes: "));
  EXPECT_THAT(Refusal(Call("YOLOV8", 2, rows, {{"keep_classes", std::vector<int64_t>{}}})),
              StartsWith("keep_classes: got an empty list"));
  EXPECT_THAT(Refusal(Call("YOLOV8", 1, rows, {{"num_keypoints", 1}, {"extra_channels", 1}})),
              StartsWith("extra_channels: "));
  EXPECT_THAT(Refusal(Call("YOLOV8", 2, rows, {{"classes_last", true}})), StartsWith("classes_last: "));
}

TEST_P(Detect, AnEmptyHeadGivesEmptyOutputs) {
  for (const Shape& shape : {Shape{0, 7, 100}, Shape{2, 7, 0}}) {
    const Tensors outputs = Run(
        {"detect", {{"head", Floats(shape, {})}}, {{"layout", "YOLOV8"}, {"num_classes", 1}, {"extra_channels", 2}}});
    EXPECT_EQ(outputs.at("counts"), Integers({shape[0]}, std::vector<int64_t>(shape[0])));
    EXPECT_EQ(outputs.at("extras"), Floats({0, 2}, {}));
  }
}

// For the undefined-behaviour sanitizer.
TEST(DetectSizes, AnEmptyBatchMayClaimAnyNumberOfAnchors) {
  const Request request{
      "detect", {{"head", Floats({0, 5, INT32_MAX}, {})}}, {{"layout", "YOLOV8"}, {"num_classes", 1}}};
  EXPECT_EQ(RunOn(Device::kCpu, request).at("boxes"), Floats({0, 4}, {}));
}

}  // namespace
}  // namespace aftermath::test
