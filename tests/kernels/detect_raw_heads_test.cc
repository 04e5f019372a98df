// Heads that are quantised, in several tensors, or not yet decoded. The Python tests hold each layout to its framework.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "tests/kernels/detect_request.h"
#include "tests/support/device_test.h"
#include "tests/support/instruction_sets.h"
#include "tests/support/workloads.h"

namespace aftermath::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;
using testing::Pointwise;
using Ints = std::vector<int64_t>;
using Reals = std::vector<double>;

constexpr int kHeight = 72;
constexpr int kWidth = 88;

class RawHeads : public DeviceTest {};
AFTERMATH_ON_EACH_DEVICE(RawHeads);

Request With(Request request, const Parameters& parameters) {
  for (const auto& [name, value] : parameters) request.parameters[name] = value;
  return request;
}

// Rounds the input to steps of `scale` in `floats`, and returns the request with those steps as bytes.
Request Quantise(Request& floats, const std::string& name, DType dtype, float scale, int steps_below_zero) {
  const int lowest = dtype == DType::kInt8 ? INT8_MIN : 0;
  Tensor& tensor = floats.inputs.at(name);
  std::vector<float> values = tensor.floats();
  Tensor bytes{dtype, tensor.shape, {}};
  for (float& value : values) {
    const int steps =
        std::clamp(static_cast<int>(std::lround(value / scale)), -steps_below_zero, 255 - steps_below_zero);
    bytes.bytes.push_back(static_cast<std::byte>(lowest + steps_below_zero + steps));
    value = static_cast<float>(steps) * scale;
  }
  tensor = Floats(tensor.shape, values);
  Request quantised =
      With(floats, {{name + "_scale", double{scale}}, {name + "_zero_point", int64_t{lowest + steps_below_zero}}});
  quantised.inputs[name] = bytes;
  return quantised;
}

// Mostly near `low`, and now and then up to `high`.
Tensor Sparse(Workloads& random, const Shape& shape, float low, float high, DType dtype = DType::kFp32) {
  std::vector<float> values = random.Noise(shape, 0, 1).floats();
  for (float& value : values) value = low + (high - low) * (0.1F * value + 0.9F * std::pow(value, 60.0F));
  return Floats(shape, values, dtype);
}

TEST_P(RawHeads, AQuantisedHeadGivesTheBitsOfItsFloats) {
  Workloads random(1);
  for (int round = 0; round < 48; ++round) {
    const std::string layout = std::array{"YOLOV8", "YOLOV5", "YOLOX", "RT_DETR", "DETR", "YOLOV8"}[round % 6];
    const bool has_queries = layout.ends_with("DETR");
    const bool logits = has_queries || random.Between(0, 1) == 1;
    const int64_t classes = std::array{1, 3, 33, 80}[random.Between(0, 3)];
    const int64_t anchors = 9 * 11 + 5 * 6 + 3 * 3;
    const int64_t channels = classes + 2 + std::array{4, 5, 5, 0, 1, 4}[round % 6];
    const Shape shape = random.Between(0, 1) == 1 ? Shape{2, anchors, channels} : Shape{2, channels, anchors};
    Request floats{"detect",
                   {{"head", Sparse(random, shape, logits ? -5 : 0, logits ? 5 : 1)}},
                   {{"layout", layout},
                    {"num_classes", classes},
                    {"num_keypoints", int64_t{1}},
                    {"keypoint_dims", int64_t{2}},
                    {"logits", logits},
                    {"normalized", layout != "YOLOX"},
                    {"multi_label", random.Between(0, 1) == 1},
                    {"score_threshold", layout == "YOLOV8" || has_queries ? 0.25 : 0.02},
                    {"input_height", int64_t{kHeight}},
                    {"input_width", int64_t{kWidth}}}};
    if (has_queries) floats.inputs["boxes"] = random.Noise({2, anchors, 4}, 0, 1);
    const Request bytes = Quantise(floats, "head", round / 6 % 2 == 0 ? DType::kInt8 : DType::kUint8,
                                   logits ? 0.04F : 0.004F, logits ? 127 : 3);
    const Tensors expected = Run(floats);
    ASSERT_EQ(Run(bytes), expected) << "round " << round;
    ASSERT_EQ(Run(With(floats, {{"extras_first", false}})), expected) << "round " << round;
  }
}

// A family's head, as maps with their channels first.
struct Family {
  std::string layout;
  Ints strides;
  int slots;
  int box_channels;
  bool has_objectness;
};

Request MapsOf(Workloads& random, const Family& family, int64_t classes, DType dtype) {
  Request request{"detect",
                  {},
                  {{"layout", family.layout},
                   {"num_classes", classes},
                   {"num_keypoints", int64_t{2}},
                   {"strides", family.strides},
                   {"logits", true},
                   {"score_threshold", 0.1},
                   {"level_top_k", int64_t{30}},
                   {"input_height", int64_t{kHeight}},
                   {"input_width", int64_t{kWidth}},
                   {"keypoint_dims", int64_t{3}}}};
  if (family.slots > 1)
    request.parameters["anchor_sizes"] = Reals(family.strides.size() * (family.layout == "YOLOV5_RAW" ? 6 : 1), 20);
  for (size_t level = 0; level < family.strides.size(); ++level) {
    const auto shape = [&](int64_t channels) {
      return Shape{2, family.slots * channels, CeilDiv(kHeight, family.strides[level]),
                   CeilDiv(kWidth, family.strides[level])};
    };
    const std::string suffix = "." + std::to_string(level);
    request.inputs["head" + suffix] = Sparse(random, shape(classes), -5, 5, dtype);
    request.inputs["boxes" + suffix] = random.Noise(shape(family.box_channels), 0, 1.5F);
    request.inputs["extras" + suffix] = random.Noise(shape(6), -1, 1);
    if (family.has_objectness) request.inputs["objectness" + suffix] = random.Noise(shape(1), -4, 2);
  }
  return request;
}

Request WithChannelsLast(Request request) {
  for (auto& [name, tensor] : request.inputs) {
    const std::vector<float> values = tensor.floats();
    const int64_t channels = tensor.shape[1];
    const int64_t cells = tensor.shape[2] * tensor.shape[3];
    std::vector<float> moved(values.size());
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      moved[(i / (channels * cells) * cells + i % cells) * channels + i / cells % channels] = values[i];
    }
    tensor = Floats({tensor.shape[0], tensor.shape[2], tensor.shape[3], channels}, moved, tensor.dtype);
  }
  return request;
}

TEST_P(RawHeads, EachFamilyGivesTheSameBitsInEitherOrderAndOnEveryProcessor) {
  Workloads random(2);
  const std::vector<Family> families = {{"YOLOV8_RAW", {8, 16, 32}, 1, 64, false},
                                        {"YOLO26_RAW", {4, 8}, 1, 4, false},
                                        {"YOLOV5_RAW", {8, 16}, 3, 4, true},
                                        {"YOLOX", {8, 64}, 1, 4, true},
                                        {"RETINANET", {8, 16, 32}, 3, 4, false},
                                        {"FCOS", {8, 16}, 1, 4, true},
                                        {"RPN", {8, 16}, 3, 4, false}};
  int round = 0;
  for (const Family& family : families) {
    for (const int64_t classes : {2, 37}) {
      const DType dtype = std::array{DType::kFp32, DType::kFp16, DType::kBf16}[round++ % 3];
      Request request = MapsOf(random, family, family.layout == "RPN" ? 1 : classes, dtype);
      if (family.layout == "RETINANET") request.parameters["softmax"] = classes == 37;
      const Tensors expected = RunOn(Device::kCpu, request);
      ASSERT_GT(expected.at("scores").shape[0], 3) << family.layout;
      const auto check = [&] {
        EXPECT_EQ(Run(request), expected) << family.layout;
        EXPECT_EQ(Run(WithChannelsLast(request)), expected) << family.layout;
      };
      GetParam() == Device::kCpu ? OnEachInstructionSet(check) : check();
    }
  }
}

// Anchors of one class, which are their own boxes and lie apart.
Request Anchors(const std::vector<float>& scores) {
  const int64_t count = std::ssize(scores);
  std::vector<float> anchors;
  for (int i = 0; i < count; ++i) anchors.insert(anchors.end(), {20.0F * i, 0, 20.0F * i + 10, 10});
  return {"detect",
          {{"head", Floats({count, 1}, scores)},
           {"boxes", Floats({count, 4}, std::vector<float>(4 * count))},
           {"anchors", Floats({count, 4}, anchors)}},
          {{"layout", "ANCHORS"}, {"num_classes", int64_t{1}}, {"max_detections", int64_t{-1}}}};
}

TEST_P(RawHeads, EachLevelKeepsItsBestAndTheLowestAnchorsOnATie) {
  // The long levels span several tiles, between which the CPU raises its threshold.
  constexpr std::array kEnds = {7000, 7005, 16000};
  Workloads random(3);
  std::vector<float> scores(kEnds.back());
  for (float& score : scores) score = static_cast<float>(random.Between(0, 400)) / 400;
  Request request = Anchors(scores);
  request.inputs.erase("head");
  for (const int64_t top_k : {1, 20, 290, 6000}) {
    Ints expected;
    for (int level = 0, first = 0; level < std::ssize(kEnds); first = kEnds[level++]) {
      request.inputs["head." + std::to_string(level)] =
          Floats({kEnds[level] - first, 1}, {&scores[first], scores.data() + kEnds[level]});
      Ints order(kEnds[level] - first);
      std::iota(order.begin(), order.end(), first);
      std::erase_if(order, [&](int64_t anchor) { return scores[anchor] <= 0.25F; });
      std::ranges::stable_sort(order, std::greater(), [&](int64_t anchor) { return scores[anchor]; });
      expected.insert(expected.end(), order.begin(), order.begin() + std::min(top_k, std::ssize(order)));
    }
    Ints found = Run(With(request, {{"level_top_k", top_k}})).at("indices").integers();
    std::ranges::sort(found);
    std::ranges::sort(expected);
    EXPECT_EQ(found, expected) << "top " << top_k;
  }
}

TEST_P(RawHeads, DeltasMoveTheCentreAndGrowTheSize) {
  Request request = With(Anchors({0.9F, 0.8F}), {{"delta_scales", Reals{0.1, 0.2, 0.5, 1}}, {"iou_threshold", 1.0}});
  request.inputs["boxes"] = Floats({2, 4}, {10, -10, 2 * std::log(3.0F), 0, 0, 0, 0, 100});
  EXPECT_THAT(Run(request).at("boxes").floats(),
              Pointwise(FloatNear(1e-3F), {0.0F, -20.0F, 30.0F, -10.0F, 20.0F, -307.5F, 30.0F, 317.5F}));
}

TEST_P(RawHeads, ClippingFirstComesBeforeTheLeastSize) {
  Request request = With(Anchors({0.9F, 0.8F, 0.7F}),
                         {{"input_height", int64_t{8}}, {"input_width", int64_t{42}}, {"min_box_size", 3.0}});
  EXPECT_THAT(Run(request).at("indices").integers(), ElementsAre(0, 1, 2));
  EXPECT_THAT(Run(With(request, {{"clip_first", true}})).at("boxes").floats(), ElementsAre(0, 0, 10, 8, 20, 0, 30, 8));
}

TEST_P(RawHeads, ASenderMayLeaveAnchorsOut) {
  const Request whole = Anchors({0.1F, 0.5F, 0.2F, 0.9F});
  Request part = whole;
  part.inputs["head"] = Floats({2, 1}, {0.9F, 0.5F});
  part.inputs["boxes"] = Floats({2, 4}, std::vector<float>(8));
  part.inputs["anchor_indices"] = Integers({2}, {3, 1});
  EXPECT_EQ(Run(part), Run(whole));
  part.inputs["anchor_indices"] = Integers({2}, {3, 4});
  EXPECT_THAT(Refusal(part), HasSubstr("anchor_indices[1]: got 4; expected 0 to 3"));
  part.inputs["anchor_indices"] = Integers({2}, {3, 1});
  part.inputs["anchors"] = Floats({1, 2, 4}, {60, 0, 70, 10, 20, 0, 30, 10});
  EXPECT_EQ(Run(part), Run(whole));
}

TEST_P(RawHeads, ABackgroundThatComesLastNeedsNoBox) {
  const Request request{"detect",
                        {{"head", Floats({1, 3}, {0, 5, 5})},
                         {"boxes", Floats({1, 8}, {9, 9, 9, 9, 10, 0, 0, 0})},
                         {"anchors", Floats({1, 4}, {0, 0, 10, 10})}},
                        {{"layout", "FASTER_RCNN"}, {"num_classes", int64_t{3}}, {"background_class", int64_t{2}}}};
  EXPECT_THAT(Run(request).at("boxes").floats(), ElementsAre(10, 0, 20, 10));
}

TEST_P(RawHeads, AsManyImagesAsAnchorsAndClassesAreNotBoxesForEachClass) {
  Request request = With(Anchors({0, 0}), {{"num_classes", int64_t{2}}});
  request.inputs["head"] = Floats({2, 2, 2}, {0, 0, 0, 0, 0, 0, 0, 0.5F});
  request.inputs["boxes"] = Floats({2, 2, 4}, std::vector<float>(16));
  EXPECT_THAT(Run(request).at("boxes").floats(), ElementsAre(20, 0, 30, 10));
}

TEST_P(RawHeads, AQuantisedEndToEndHeadNamesItsClasses) {
  Request floats = Call("END_TO_END", 3, {{0, 0, 9, 9, 0.9F, 2}, {1, 1, 5, 5, 0.1F, 1}, {1, 1, 5, 5, 0.6F, 1}});
  EXPECT_THAT(Run(Quantise(floats, "head", DType::kUint8, 0.07F, 0)).at("classes").integers(), ElementsAre(2, 1));
}

TEST_P(RawHeads, AFaultIsNamedInItsLevel) {
  Workloads random(4);
  const Request good = MapsOf(random, {"YOLOV8_RAW", {8, 16}, 1, 64, false}, 3, DType::kFp32);
  const auto spoil = [](Request request, const std::string& name, int position, float value) {
    std::memcpy(&request.inputs.at(name).bytes[sizeof(float) * position], &value, sizeof(float));
    return request;
  };
  EXPECT_THAT(Refusal(spoil(good, "head.1", 31, NAN)), HasSubstr("head.1[0,1,0,1]: got NaN"));
  EXPECT_THAT(Refusal(spoil(spoil(good, "head.1", 2, 9), "boxes.1", 17 * 30 + 2, NAN)),
              AllOf(HasSubstr("boxes.1[0,0,0,2]"), HasSubstr("not finite")));
  EXPECT_THAT(Refusal(With(good, {{"logits", false}})), AllOf(HasSubstr("head.0[0,0,0,0]"), HasSubstr("Set logits")));
  Request activated = good;
  for (const char* name : {"head.0", "head.1"}) activated.inputs[name] = random.Noise(good.inputs.at(name).shape, 0, 1);
  EXPECT_THAT(Refusal(activated), HasSubstr("Set logits to false"));
}

TEST_P(RawHeads, AHeadThatDoesNotFitIsToldWhatWould) {
  const auto refusal = [&](const std::string& layout, const std::vector<Shape>& levels, const Parameters& more = {}) {
    Request request{"detect",
                    {},
                    {{"layout", layout},
                     {"num_classes", int64_t{80}},
                     {"input_height", int64_t{64}},
                     {"input_width", int64_t{64}}}};
    for (size_t level = 0; level < levels.size(); ++level) {
      request.inputs[levels.size() == 1 ? "head" : "head." + std::to_string(level)] =
          Floats(levels[level], std::vector<float>(levels[level].elements()));
    }
    return Refusal(With(request, more));
  };
  const auto maps = [](int64_t channels) {
    return std::vector<Shape>{{1, channels, 8, 8}, {1, channels, 4, 4}, {1, channels, 2, 2}};
  };
  EXPECT_THAT(refusal("YOLOV8", maps(144)), HasSubstr("fits layout YOLOV8_RAW with num_classes 80"));
  EXPECT_THAT(refusal("YOLOV8", {{1, 144, 840}}), HasSubstr("fits layout YOLOV8_RAW with num_classes 80"));
  EXPECT_THAT(refusal("YOLOV5", maps(255)), HasSubstr("fits layout YOLOV5_RAW with num_classes 80"));
  EXPECT_THAT(refusal("YOLOV8_RAW", maps(84)), HasSubstr("fits layout YOLO26_RAW with num_classes 80"));
  EXPECT_THAT(refusal("YOLOV8_RAW", maps(71)), HasSubstr("fits num_classes 7"));
  EXPECT_THAT(refusal("YOLOV8_RAW", maps(144), {{"strides", Ints{32, 16, 8}}}),
              AllOf(HasSubstr("head.0: got shape [1,144,8,8]; expected [N,144,2,2]"), HasSubstr("order of strides")));
  EXPECT_THAT(refusal("YOLOV8_RAW", {{1, 144, 8, 8}}), HasSubstr("expected 3, one for each of the strides 8, 16, 32"));
  EXPECT_THAT(refusal("YOLOV8_RAW", {{1, 144, 85}}),
              HasSubstr("got 85 anchors; expected 84 for an input of height 64"));
  EXPECT_THAT(refusal("YOLOV5_RAW", maps(255)), HasSubstr("anchor_sizes: this parameter is required"));
  EXPECT_THAT(refusal("YOLOV5_RAW", maps(255), {{"anchor_sizes", Reals(9, 1)}}),
              HasSubstr("pairs of a width and a height"));
  EXPECT_THAT(refusal("YOLOV8", {{1, 84, 9}}, {{"strides", Ints{8}}}), HasSubstr("already decoded"));
  EXPECT_THAT(refusal("YOLOV8", {{1, 84, 9}}, {{"head_scale", 0.1}}),
              HasSubstr("head_scale: got it, but head is FP32"));
}

TEST_P(RawHeads, BytesNeedAScaleAndAZeroPointThatSuitThem) {
  Request floats = Call("YOLOV8", 1, {{1, 1, 1, 1, 0.5F}});
  Request bytes = Quantise(floats, "head", DType::kUint8, 0.01F, 0);
  EXPECT_THAT(Refusal(With(bytes, {{"head_scale", 0.0}})), HasSubstr("head_scale: got 0"));
  EXPECT_THAT(Refusal(With(bytes, {{"head_zero_point", int64_t{-128}}})),
              HasSubstr("expected 0 to 255, since head is UINT8"));
  EXPECT_THAT(Refusal(With(bytes, {{"head_scale", 1.0}})), HasSubstr("head[0,4,0]: got 50 before its scale"));
  bytes.parameters.erase("head_scale");
  EXPECT_THAT(Refusal(bytes), HasSubstr("head_scale: this parameter is required"));
  EXPECT_THAT(Refusal(With(bytes, {{"head_scales", Reals{1, 2}}})), HasSubstr("head_scales: got 2 values; expected 1"));
}

TEST_P(RawHeads, NoImagesOrNoAnchorsGiveNoRows) {
  for (const auto& [images, anchors] : {std::pair{0, 84}, {2, 0}}) {
    const Tensors found = Run({"detect",
                               {{"head", Floats({images, 65, anchors}, {})}},
                               {{"layout", "YOLOV8_RAW"},
                                {"num_classes", int64_t{1}},
                                {"input_height", int64_t{64}},
                                {"input_width", int64_t{64}}}});
    EXPECT_EQ(found.at("counts").integers(), Ints(images));
  }
}

TEST_P(RawHeads, MoreCandidatesThanWerePlannedForAreAllSeen) {
  constexpr int64_t kImages = 1100;  // Each then has room for 238 at first.
  constexpr int64_t kAnchors = 4;
  constexpr int64_t kClasses = 64;
  Request request = With(Anchors(std::vector<float>(kAnchors)),
                         {{"num_classes", kClasses}, {"multi_label", true}, {"max_detections", int64_t{1}}});
  std::vector<float> scores(kImages * kAnchors * kClasses);
  std::fill_n(scores.begin(), kAnchors * kClasses, 0.5F);
  scores[kAnchors * kClasses - 1] = 0.9F;
  request.inputs["head"] = Floats({kImages, kAnchors, kClasses}, scores);
  request.inputs["boxes"] = Floats({kImages, kAnchors, 4}, std::vector<float>(kImages * kAnchors * 4));
  EXPECT_THAT(Run(request).at("boxes").floats(), ElementsAre(60, 0, 70, 10));
}

}  // namespace
}  // namespace aftermath::test
