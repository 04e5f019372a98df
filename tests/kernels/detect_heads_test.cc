// `logits` and `normalized`, and the errors for a head that cannot be what its request says.
#include <cmath>
#include <random>

#include "tests/kernels/detect_request.h"
#include "tests/support/device_test.h"

namespace aftermath::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pointwise;
using testing::StartsWith;

constexpr int kAnchors = 96;
constexpr int kClasses = 20;

class DetectHeads : public DeviceTest {
 protected:
  [[nodiscard]] std::vector<int64_t> Kept(const Request& request) const {
    return Run(request).at("indices").integers();
  }

  // The rows in every form that has a loop or kernel of its own.
  static std::vector<Request> EveryForm(const std::string& layout, const Rows& rows,
                                        const Parameters& parameters = {}) {
    std::vector<Request> forms;
    for (const DType dtype : {DType::kFp32, DType::kFp16, DType::kBf16}) {
      for (const bool channels_last : {false, true}) {
        for (const bool multi_label : {false, true}) {
          Request& request = forms.emplace_back(Call(layout, kClasses, rows, parameters));
          request.inputs["head"] = Head(rows, channels_last, 1, dtype);
          request.parameters["multi_label"] = multi_label;
        }
      }
    }
    return forms;
  }
};
AFTERMATH_ON_EACH_DEVICE(DetectHeads);

// Disjoint boxes, whose scores and objectness are all `background`.
Rows Scene(bool objectness, float background) {
  Rows rows;
  for (int anchor = 0; anchor < kAnchors; ++anchor) {
    rows.push_back({16.0F * static_cast<float>(anchor), 64, 8, 8});
    rows.back().resize(4 + (objectness ? 1 : 0) + kClasses, background);
  }
  return rows;
}

Request Fitted(Request request) {
  request.inputs["image_sizes"] = Integers({1, 2}, {720, 1280});
  request.parameters.insert({{"input_height", 320}, {"input_width", 640}});
  return request;
}

Request Queries(const std::string& layout, int classes, const Rows& rows, const Parameters& parameters = {}) {
  Request request = Call(layout, classes, rows, parameters);
  request.inputs["boxes"] = Floats({1, std::ssize(rows), 4}, std::vector<float>(4 * rows.size(), 0.5));
  return request;
}

TEST_P(DetectHeads, ScoresThatCannotBeProbabilitiesNameLogits) {
  for (const auto& [background, object] : {std::pair(-9.0F, 2.4F), {-9, 0.9F}, {-9, -9}, {0, 234}, {0, -0.5F}}) {
    for (const bool objectness : {false, true}) {
      Rows rows = Scene(objectness, background);
      rows[50][4] = rows[50][11] = object;
      for (const Request& request : EveryForm(objectness ? "YOLOV5" : "YOLOV8", rows)) {
        const std::string refusal = Refusal(request);
        EXPECT_THAT(refusal, AllOf(StartsWith("head[0,"), HasSubstr("Set logits")));
        EXPECT_THAT([&] { RunOn(Device::kCpu, request); }, testing::ThrowsMessage<Error>(refusal));
      }
    }
  }
  EXPECT_THAT(Refusal(Call("END_TO_END", 3, {{0, 0, 8, 8, -4, 2}})), HasSubstr("Set logits"));
}

TEST_P(DetectHeads, RoundingAndPaddingRowsPass) {
  for (const float padding : {0.0F, -1.0F, -1e4F, -INFINITY}) {
    for (const bool objectness : {false, true}) {
      Rows rows = Scene(objectness, -0.004F);
      rows[3][4] = rows[3][11] = 1.008F;
      for (int anchor = 70; anchor < kAnchors; ++anchor) std::ranges::fill(rows[anchor], padding);
      for (const Request& request : EveryForm(objectness ? "YOLOV5" : "YOLOV8", rows)) {
        EXPECT_THAT(Kept(request), AllOf(testing::Not(IsEmpty()), testing::Each(3)));
      }
    }
    EXPECT_THAT(Kept(Call("END_TO_END", 3, {{0, 0, 8, 8, 1.004, 2}, std::vector(6, padding)})), ElementsAre(0));
  }
}

TEST_P(DetectHeads, AMaskedClassLeavesTheOthersOfItsAnchor) {
  Rows rows = Scene(false, 0);
  for (auto& row : rows) row[6] = -INFINITY;
  rows[40][9] = 0.5;
  for (const Request& request : EveryForm("YOLOV8", rows))
    EXPECT_THAT(Run(request).at("classes").integers(), ElementsAre(5));
}

TEST_P(DetectHeads, LogitsGiveWhatTheirProbabilitiesDo) {
  std::mt19937 random(1);
  for (const bool objectness : {false, true}) {
    Rows logits = Scene(objectness, 0);
    Rows probabilities = logits;
    for (size_t anchor = 0; anchor < logits.size(); ++anchor) {
      for (size_t channel = 4; channel < logits[anchor].size(); ++channel) {
        // Every float type holds these exactly. The objectness is the same everywhere, so that ties stay ties.
        const float logit = objectness && channel == 4 ? 1 : static_cast<float>(random() % 120) / 8 - 13;
        logits[anchor][channel] = logit;
        probabilities[anchor][channel] = 1 / (1 + std::exp(-logit));
      }
    }
    const std::string layout = objectness ? "YOLOV5" : "YOLOV8";
    for (const Request& request : EveryForm(layout, logits, {{"logits", true}})) {
      const Tensors found = Run(request);
      const Tensors expected =
          Run(Call(layout, kClasses, probabilities, {{"multi_label", request.parameters.at("multi_label")}}));
      EXPECT_GT(found.at("indices").shape[0], 50);
      EXPECT_EQ(found.at("indices"), expected.at("indices"));
      EXPECT_EQ(found.at("classes"), expected.at("classes"));
      EXPECT_THAT(found.at("scores").floats(), Pointwise(FloatNear(1e-6), expected.at("scores").floats()));
      EXPECT_EQ(found, RunOn(Device::kCpu, request));
    }
  }
  const Request chosen = Call("END_TO_END", 3, {{0, 0, 8, 8, -2, 1}, {0, 0, 8, 8, 0, 2}}, {{"logits", true}});
  EXPECT_THAT(Run(chosen).at("scores").floats(), ElementsAre(0.5));
}

TEST_P(DetectHeads, ProbabilitiesThatAreCalledLogitsAreRefused) {
  const Rows softmaxed = {{0.9, 0.05, 0.05}, {0, 0, 0}, {0.01, 0.01, 0.98}};
  EXPECT_THAT(Refusal(Queries("DETR", 2, softmaxed)), HasSubstr("Set logits to false"));
  EXPECT_THAT(Run(Queries("DETR", 2, softmaxed, {{"logits", false}})).at("scores").floats(), ElementsAre(0.9F));
  EXPECT_THAT(Kept(Queries("DETR", 2, {{0.9, 0.05, 0.05}, {6, 0, 0}})), ElementsAre(1, 0));

  Rows sigmoided(30, {0.01, 0.02, 0.03});
  sigmoided[7][1] = 0.8;
  EXPECT_THAT(Refusal(Queries("RT_DETR", 3, sigmoided)), HasSubstr("Set logits to false"));
  EXPECT_THAT(Kept(Queries("RT_DETR", 3, sigmoided, {{"logits", false}})), ElementsAre(7));
  for (const Request& request : EveryForm("YOLOV8", Scene(false, 0.125), {{"logits", true}})) {
    EXPECT_THAT(Refusal(request), HasSubstr("Set logits to false"));
  }
}

TEST_P(DetectHeads, AThresholdAboveOneIsRefused) {
  const Rows rows = {{4, 4, 8, 8, 1, 0}};
  EXPECT_THAT(Refusal(Call("YOLOV8", 2, rows, {{"score_threshold", 25.0}})), StartsWith("score_threshold: got 25"));
  EXPECT_THAT(Refusal(Call("YOLOV8", 2, rows, {{"class_thresholds", std::vector{0.5, 25.0}}})),
              StartsWith("class_thresholds: got 25"));
  EXPECT_THAT(Kept(Call("YOLOV8", 2, rows, {{"score_threshold", 1.0}})), IsEmpty());
}

TEST_P(DetectHeads, FractionsThatAreCalledPixelsNameNormalized) {
  Rows rows(3000, {0, 0, 0, 0, 0});
  rows[1777] = {0.5, 0.5, 0.25, 0.5, 0.9};
  EXPECT_THAT(Refusal(Fitted(Call("YOLOV8", 1, rows))),
              AllOf(StartsWith("head[0,0,1777]"), HasSubstr("Set normalized")));
  EXPECT_THAT(Run(Call("YOLOV8", 1, rows)).at("boxes").floats(), ElementsAre(0.375, 0.25, 0.625, 0.75));
  EXPECT_THAT(Refusal(Fitted(Call("END_TO_END", 1, {{0.25, 0.25, 0.5, 0.5, 0.9, 0}}))), HasSubstr("Set normalized"));
  EXPECT_THAT(Refusal(Fitted(Call("YOLOV8", 1, {{300, 200, 50, 50, 0.9}}, {{"normalized", true}}))),
              HasSubstr("Set normalized to false"));
}

TEST_P(DetectHeads, ATinyBoxInTheCornerPasses) {
  EXPECT_THAT(Kept(Fitted(Call("YOLOV8", 1, {{0.5, 0.5, 1, 1, 0.9}, {0, 0, 0, 0, 0}}))), ElementsAre(0));
  Rows rows = Scene(false, 0);
  rows[0] = std::vector(rows[0].size(), 0.5F);
  EXPECT_THAT(Kept(Fitted(Call("YOLOV8", kClasses, rows))), ElementsAre(0));
}

TEST_P(DetectHeads, NormalizedHeadsGiveWhatTheirPixelsDo) {
  const auto expect_same = [&](const std::string& layout, const Rows& pixels, const Rows& fractions, Parameters given) {
    const Tensors expected = Run(Fitted(Call(layout, 1, pixels, given)));
    given["normalized"] = true;
    Tensors found = Run(Fitted(Call(layout, 1, fractions, given)));
    found.at("extras") = expected.at("extras");
    EXPECT_EQ(found, expected);
    EXPECT_THAT(found.at("counts").integers(), ElementsAre(1));
  };
  expect_same("YOLOV8", {{320, 80, 160, 40, 0.9, 480, 240, 0.7}}, {{0.5, 0.25, 0.25, 0.125, 0.9, 0.75, 0.75, 0.7}},
              {{"num_keypoints", 1}});
  expect_same("END_TO_END", {{160, 80, 320, 240, 0.9, 0}}, {{0.25, 0.25, 0.5, 0.75, 0.9, 0}}, {});
  // In pixels these two are one square. In fractions they would cross.
  expect_same("YOLOV8", {{320, 160, 80, 80, 0.9, 0}, {320, 160, 80, 80, 0.8, 1.5708}},
              {{0.5, 0.5, 0.125, 0.25, 0.9, 0}, {0.5, 0.5, 0.125, 0.25, 0.8, 1.5708}}, {{"oriented", true}});
}

TEST_P(DetectHeads, ATwoClassHeadIsNotEndToEnd) {
  Rows rows(200, {100, 100, 20, 20, 0, 0});
  rows[150][5] = 0.9;
  Request request = Call("YOLOV8", 2, rows);
  request.parameters["layout"] = "END_TO_END";
  EXPECT_THAT(Refusal(request), AllOf(StartsWith("head[0,5,150]: got 0.9"), HasSubstr("YOLOV8")));
}

TEST_P(DetectHeads, AShapeThatDoesNotFitGetsTheReadingsThatDo) {
  const auto refusal = [&](const Shape& shape, int classes) {
    return Refusal({"detect",
                    {{"head", Floats(shape, std::vector<float>(shape.elements()))}},
                    {{"layout", "YOLOV8"}, {"num_classes", classes}}});
  };
  EXPECT_THAT(refusal({1, 84, 210}, 20), HasSubstr("fits layout YOLOV8 with num_classes 80"));
  EXPECT_THAT(refusal({1, 252, 85}, 80), HasSubstr("fits layout YOLOV5 with num_classes 80"));
  EXPECT_THAT(refusal({1, 116, 210}, 80), HasSubstr("fits layout YOLOV8 with num_classes 80 and prototypes"));
  EXPECT_THAT(refusal({1, 56, 210}, 1), HasSubstr("fits layout YOLOV8 with num_classes 1 and num_keypoints 17"));
  EXPECT_THAT(refusal({1, 300, 6}, 80), HasSubstr("fits layout END_TO_END"));
}

}  // namespace
}  // namespace aftermath::test
