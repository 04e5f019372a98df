// Where the image lies in the input: `image_rects`, `resize` and `clip`, for boxes, keypoints and masks.
#include <cmath>
#include <random>

#include "tests/kernels/detect_request.h"
#include "tests/support/device_test.h"

namespace aftermath::test {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::Pointwise;
using testing::StartsWith;
using Values = std::vector<float>;

using Placement = DeviceTest;
AFTERMATH_ON_EACH_DEVICE(Placement);

Request Placed(Request request, int height, int width, const Values& rect = {}) {
  request.inputs["image_sizes"] = Integers({1, 2}, {height, width});
  if (!rect.empty()) request.inputs["image_rects"] = Floats({1, 4}, rect);
  return request;
}

Request OneBox(const Values& box, Parameters parameters = {}) {
  parameters["iou_threshold"] = 0.5;
  return {"nms", {{"boxes", Floats({1, std::ssize(box)}, box)}, {"scores", Floats({1}, {1})}}, parameters};
}

const Parameters kSquareInput = {{"input_height", 640}, {"input_width", 640}};

TEST_P(Placement, ARectangleSaysWhereAnUnscaledImageWasPadded) {
  const Values rect = {16, 10, 656, 437};
  EXPECT_THAT(Run(Placed(OneBox({16, 10, 116, 110}), 427, 640, rect)).at("boxes").floats(),
              ElementsAre(0, 0, 100, 100));
  const Request head = Call("YOLOV8", 1, {{66, 60, 100, 100, 0.9, 26, 40, 0.5}}, {{"num_keypoints", 1}});
  const Tensors outputs = Run(Placed(head, 427, 640, rect));
  EXPECT_THAT(outputs.at("boxes").floats(), ElementsAre(0, 0, 100, 100));
  EXPECT_THAT(outputs.at("keypoints").floats(), ElementsAre(10, 30, 0.5));
}

TEST_P(Placement, EachAxisHasItsOwnGain) {
  // 2003 rows become 200, from row 220 on.
  const Request request = OneBox({0, 220 + 1500 * 200 / 2003.0, 640, 220 + 2000 * 200 / 2003.0}, kSquareInput);
  const Tensors outputs = Run(Placed(request, 2003, 6400));
  EXPECT_THAT(outputs.at("boxes").floats(), Pointwise(FloatNear(1e-3), {0, 1500, 6400, 2000}));
  EXPECT_EQ(Run(Placed(request, 2003, 6400, {0, 220, 640, 420})), outputs);
}

TEST_P(Placement, ClippingCanBeTurnedOff) {
  Request request =
      Placed(Call("YOLOV8", 1, {{20, 20, 100, 200, 0.9, -6, 90}}, {{"num_keypoints", 1}, {"keypoint_dims", 2}}), 100,
             100, {0, 0, 50, 50});
  EXPECT_THAT(Run(request).at("boxes").floats(), ElementsAre(0, 0, 100, 100));
  EXPECT_THAT(Run(request).at("keypoints").floats(), ElementsAre(0, 100));
  request.parameters["clip"] = false;
  EXPECT_THAT(Run(request).at("boxes").floats(), ElementsAre(-60, -160, 140, 240));
  EXPECT_THAT(Run(request).at("keypoints").floats(), ElementsAre(-12, 180));
}

TEST_P(Placement, FractionsNeedTheInputsSizeToMeetARectangle) {
  Request request =
      Placed(Call("END_TO_END_NORMALIZED", 1, {{0.25, 0.25, 0.25, 0.125, 0.9, 0}}), 100, 200, {0, 0, 400, 200});
  EXPECT_THAT(Refusal(request), StartsWith("input_height: "));
  request.parameters.insert({{"input_height", 400}, {"input_width", 800}});
  EXPECT_THAT(Run(request).at("boxes").floats(), ElementsAre(50, 37.5, 150, 62.5));
}

TEST_P(Placement, OrientedBoxesTakeTheMeanOfScalesThatOnlyRoundingParts) {
  const Request request = OneBox({100, 50, 40, 20, 0.5}, {{"box_format", "CXCYWHR"}});
  const float down = 2003 / 200.0F;
  const float mean = (10 + down) / 2;
  EXPECT_THAT(Run(Placed(request, 2003, 6400, {0, 0, 640, 200})).at("oriented_boxes").floats(),
              Pointwise(FloatNear(1e-3), Values{1000, 50 * down, 40 * mean, 20 * mean, 0.5}));
  EXPECT_THAT(Refusal(Placed(request, 2003, 6400, {0, 0, 640, 210})),
              StartsWith("image_rects: image 0 is scaled more"));
  Request stretched = request;
  stretched.parameters.insert({{"resize", "STRETCH"}, {"input_height", 640}, {"input_width", 640}});
  EXPECT_THAT(Refusal(Placed(stretched, 720, 1280)), StartsWith("resize: image 0 is scaled more"));
  EXPECT_THAT(Run(Placed(stretched, 1280, 1280)).at("oriented_boxes").floats(), ElementsAre(200, 100, 80, 40, 0.5));
}

TEST_P(Placement, AWrongRectangleIsNamed) {
  const Request box = OneBox({0, 0, 1, 1});
  EXPECT_THAT(Refusal(Placed(box, 9, 9, {0, NAN, 5, 5})), StartsWith("image_rects[0,1]: got NaN"));
  EXPECT_THAT(Refusal(Placed(box, 9, 9, {5, 0, 5, 5})), StartsWith("image_rects[0,2]: got 5"));
  EXPECT_THAT(Refusal(Placed(box, 9, 9, {0, 0, 5, 1e30})), StartsWith("image_rects[0,3]: got 1e+30"));
  Request request = Placed(OneBox({0, 0, 1, 1}, {{"resize", "LETTERBOX"}}), 9, 9, {0, 0, 5, 5});
  EXPECT_THAT(Refusal(request), StartsWith("image_rects: got resize too"));
  request.inputs.erase("image_sizes");
  EXPECT_THAT(Refusal(request), StartsWith("image_sizes: "));
  request.inputs["image_rects"] = Floats({1, 2}, {0, 0});
  EXPECT_THAT(Refusal(request), StartsWith("image_rects: got shape [1,2]"));
}

// A mask of one prototype, whose box covers everything.
Request Mask(const Tensor& prototype, int input_size) {
  Request request = Call("END_TO_END", 1, {{-1e7, -1e7, 1e7, 1e7, 1, 0, 1}},
                         {{"input_height", input_size}, {"input_width", input_size}});
  request.inputs["prototypes"] = prototype;
  return request;
}

TEST_P(Placement, MaskPixelsBeyondTheInputAreBackground) {
  const Request tile = Mask(Floats({1, 1, 1, 1}, {1}), 2);
  EXPECT_THAT(Run(Placed(tile, 4, 4, {-1, -2, 3, 2})).at("mask_runs").integers(), ElementsAre(6, 2, 2, 2, 4));
  EXPECT_THAT(Run(Placed(tile, 4, 4, {5, 5, 9, 9})).at("mask_runs").integers(), ElementsAre(16));
}

TEST_P(Placement, ATileOfAHugeImageHasTheMaskThatItHasAlone) {
  constexpr int kSide = 32;
  constexpr int kLeft = 8'000'000;
  std::mt19937 random(7);
  Values cells(size_t{8} * 8);
  for (float& cell : cells) cell = static_cast<float>(random() % 201) - 100.5F;
  Request request = Mask(Floats({1, 1, 8, 8}, cells), kSide);
  std::vector<int64_t> expected = Run(Placed(request, kSide, kSide)).at("mask_runs").integers();
  ASSERT_GT(expected.size(), kSide);
  expected.front() += int64_t{kLeft} * kSide;
  request.parameters["clip"] = false;
  EXPECT_EQ(Run(Placed(request, kSide, kLeft + kSide, {-kLeft, 0, kSide, kSide})).at("mask_runs").integers(), expected);
}

}  // namespace
}  // namespace aftermath::test
