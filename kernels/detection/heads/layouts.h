// The layouts of detectors' heads. A layout is a name for a few choices and defaults, and one row of kLayouts.
#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/detection/heads/anchor_families.h"
#include "kernels/detection/heads/raw/boxes.h"
#include "kernels/primitives/image_placement.h"

namespace aftermath::detection {

// The logarithm of 1000 / 16, at which torchvision, Detectron2 and MMDetection all stop a box's growth.
inline constexpr float kMaxGrowth = 4.135166556742356F;

struct Layout {
  std::string_view name;

  // An anchor's channels are its box, its objectness, its classes and any extra channels, less those that have their
  // own inputs.
  bool channels_first = false;
  bool separate_boxes = false;
  BoxFormat box_format = BoxFormat::kCxcywh;
  Regression regression = Regression::kNone;
  ExtrasCoding extras_coding = ExtrasCoding::kNone;
  float max_growth = kMaxGrowth;
  const AnchorFamily* anchors = nullptr;  // Without one, a regression needs the input `anchors`.
  Scoring scoring = Scoring::kPerClass;
  Activation activation = Activation::kSigmoid;  // Applied if the request has logits.
  bool no_object = false;                        // One more channel follows the classes.
  bool levels_are_classes = false;

  // The defaults of the parameters of the same names.
  bool logits = false;
  bool normalized = false;
  bool multi_label = false;
  bool y_first = false;
  bool clip_first = false;
  std::array<float, 4> delta_scales = {1, 1, 1, 1};
  int distance_bins = 1;
  int num_keypoints = 0;  // With the input `extras`. They have no confidence.
  int background_class = -1;
  int level_top_k = -1;
  float min_box_size = 0;
  float score_threshold = 0.25F;
  float iou_threshold = 1;
  Resize resize = Resize::kLetterbox;
  OverlapRule overlap = OverlapRule::kIou;

  [[nodiscard]] constexpr bool has_objectness() const {
    return scoring == Scoring::kTimesObjectness || scoring == Scoring::kRootWithCenterness;
  }
  [[nodiscard]] constexpr int ScoreChannels(int classes) const {
    return scoring == Scoring::kChosenClass ? 2 : classes + (no_object ? 1 : 0);
  }

  // These two are for a head that holds all that it can.
  [[nodiscard]] constexpr int first_class_channel() const {
    return (separate_boxes ? 0 : 4 * distance_bins) + (has_objectness() ? 1 : 0);
  }
  [[nodiscard]] constexpr int FirstExtraChannel(int classes) const {
    return first_class_channel() + ScoreChannels(classes);
  }
};

inline constexpr auto kLayouts = std::to_array<Layout>({
    {.name = "YOLOV8", .channels_first = true, .iou_threshold = 0.7F, .overlap = OverlapRule::kProbIou},
    {.name = "YOLOV5", .scoring = Scoring::kTimesObjectness, .iou_threshold = 0.45F},
    {.name = "YOLOX",
     .regression = Regression::kDeltas,
     .max_growth = INFINITY,
     .anchors = &kYoloxPoints,
     .scoring = Scoring::kTimesObjectness,
     .iou_threshold = 0.45F,
     .resize = Resize::kTopLeft},
    {.name = "END_TO_END", .box_format = BoxFormat::kXyxy, .scoring = Scoring::kChosenClass},
    {.name = "DETR",
     .separate_boxes = true,
     .activation = Activation::kSoftmax,
     .no_object = true,
     .logits = true,
     .normalized = true,
     .score_threshold = 0.5F,
     .resize = Resize::kStretch},
    {.name = "RT_DETR",
     .separate_boxes = true,
     .logits = true,
     .normalized = true,
     .multi_label = true,
     .score_threshold = 0.5F,
     .resize = Resize::kStretch},
    {.name = "END_TO_END_NORMALIZED", .scoring = Scoring::kChosenClass, .normalized = true, .resize = Resize::kStretch},
    {.name = "ANCHORS",
     .separate_boxes = true,
     .regression = Regression::kDeltas,
     .extras_coding = ExtrasCoding::kLandmarks,
     .anchors = &kCentredAnchors,
     .iou_threshold = 0.5F},
    {.name = "YOLOV8_RAW",
     .channels_first = true,
     .regression = Regression::kDistances,
     .extras_coding = ExtrasCoding::kYolov8,
     .anchors = &kCentredPoints,
     .logits = true,
     .distance_bins = 16,
     .iou_threshold = 0.7F,
     .overlap = OverlapRule::kProbIou},
    {.name = "YOLO26_RAW",
     .channels_first = true,
     .regression = Regression::kDistances,
     .extras_coding = ExtrasCoding::kYolo26,
     .anchors = &kCentredPoints,
     .logits = true,
     .iou_threshold = 0.7F,
     .overlap = OverlapRule::kProbIou},
    {.name = "YOLOV5_RAW",
     .regression = Regression::kSigmoidOffsets,
     .extras_coding = ExtrasCoding::kLandmarks,
     .anchors = &kYolov5Anchors,
     .scoring = Scoring::kTimesObjectness,
     .logits = true,
     .iou_threshold = 0.45F},
    {.name = "RETINANET",
     .separate_boxes = true,
     .regression = Regression::kDeltas,
     .extras_coding = ExtrasCoding::kLandmarks,
     .anchors = &kRetinaNetAnchors,
     .logits = true,
     .multi_label = true,
     .clip_first = true,
     .level_top_k = 1000,
     .score_threshold = 0.05F,
     .iou_threshold = 0.5F,
     .resize = Resize::kTopLeft},
    {.name = "FCOS",
     .separate_boxes = true,
     .regression = Regression::kDistances,
     .extras_coding = ExtrasCoding::kLandmarks,
     .anchors = &kFcosPoints,
     .scoring = Scoring::kRootWithCenterness,
     .logits = true,
     .multi_label = true,
     .clip_first = true,
     .level_top_k = 1000,
     .score_threshold = 0.2F,
     .iou_threshold = 0.6F,
     .resize = Resize::kTopLeft},
    {.name = "SSD",
     .separate_boxes = true,
     .regression = Regression::kDeltas,
     .extras_coding = ExtrasCoding::kLandmarks,
     .anchors = &kSsdAnchors,
     .activation = Activation::kSoftmax,
     .logits = true,
     .multi_label = true,
     .clip_first = true,
     .delta_scales = {0.1F, 0.1F, 0.2F, 0.2F},
     .background_class = 0,
     .score_threshold = 0.01F,
     .iou_threshold = 0.45F,
     .resize = Resize::kStretch},
    {.name = "SSDLITE",
     .separate_boxes = true,
     .regression = Regression::kDeltas,
     .extras_coding = ExtrasCoding::kLandmarks,
     .anchors = &kSsdLiteAnchors,
     .activation = Activation::kSoftmax,
     .logits = true,
     .multi_label = true,
     .clip_first = true,
     .delta_scales = {0.1F, 0.1F, 0.2F, 0.2F},
     .background_class = 0,
     .score_threshold = 0.001F,
     .iou_threshold = 0.55F,
     .resize = Resize::kStretch},
    {.name = "RPN",
     .separate_boxes = true,
     .regression = Regression::kDeltas,
     .anchors = &kRpnAnchors,
     .levels_are_classes = true,
     .logits = true,
     .clip_first = true,
     .level_top_k = 1000,
     .min_box_size = 0.001F,
     .score_threshold = 0,
     .iou_threshold = 0.7F,
     .resize = Resize::kTopLeft},
    {.name = "FASTER_RCNN",
     .separate_boxes = true,
     .regression = Regression::kDeltas,
     .activation = Activation::kSoftmax,
     .logits = true,
     .multi_label = true,
     .clip_first = true,
     .delta_scales = {0.1F, 0.1F, 0.2F, 0.2F},
     .background_class = 0,
     .min_box_size = 0.01F,
     .score_threshold = 0.05F,
     .iou_threshold = 0.5F,
     .resize = Resize::kTopLeft},
    {.name = "EFFICIENTDET",
     .separate_boxes = true,
     .regression = Regression::kDeltas,
     .anchors = &kEfficientDetAnchors,
     .logits = true,
     .multi_label = true,
     .y_first = true,
     .iou_threshold = 0.5F,
     .resize = Resize::kTopLeft},
    {.name = "RETINAFACE",
     .separate_boxes = true,
     .regression = Regression::kDeltas,
     .extras_coding = ExtrasCoding::kLandmarks,
     .anchors = &kRetinaFaceAnchors,
     .activation = Activation::kSoftmax,
     .delta_scales = {0.1F, 0.1F, 0.2F, 0.2F},
     .num_keypoints = 5,
     .background_class = 0,
     .score_threshold = 0.5F,
     .iou_threshold = 0.4F,
     .resize = Resize::kTopLeft},
    {.name = "SCRFD",
     .separate_boxes = true,
     .regression = Regression::kDistances,
     .extras_coding = ExtrasCoding::kLandmarks,
     .anchors = &kScrfdPoints,
     .num_keypoints = 5,
     .score_threshold = 0.5F,
     .iou_threshold = 0.4F,
     .resize = Resize::kTopLeft},
});

// The names of all the layouts, or of those with a property.
std::vector<std::string_view> LayoutNames(bool (*holds)(const Layout&) = nullptr);

// Ends an error message with the usual ways to read a head of this shape, as in ". This shape fits layout YOLOV5 with
// num_classes 80". Those that keep the request's `classes` come first. `is_level` if the head is one of a list.
std::string UsualReadings(const Shape& head, bool is_level, int classes, bool separate_boxes);

}  // namespace aftermath::detection
