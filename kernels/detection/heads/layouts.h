// The layouts of detectors' heads. A layout is a name for a few choices and defaults, and one row of kLayouts.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/detection/heads/head.h"
#include "kernels/primitives/image_placement.h"

namespace aftermath::detection {

struct Layout {
  std::string_view name;

  // An anchor's channels are its box, unless that has its own input, then its scores, then any extra channels.
  bool channels_first = false;
  bool separate_boxes = false;
  BoxFormat box_format = BoxFormat::kCxcywh;
  BoxCoding box_coding = BoxCoding::kNone;
  Scoring scoring = Scoring::kPerClass;
  Activation activation = Activation::kSigmoid;  // Applied if the request has logits.

  // The defaults of the parameters of the same names.
  bool logits = false;
  bool normalized = false;
  bool multi_label = false;
  float score_threshold = 0.25F;
  float iou_threshold = 1;
  Resize resize = Resize::kLetterbox;
  OverlapRule overlap = OverlapRule::kIou;

  [[nodiscard]] constexpr int first_class_channel() const {
    return (separate_boxes ? 0 : 4) + (scoring == Scoring::kTimesObjectness ? 1 : 0);
  }

  [[nodiscard]] constexpr int FirstExtraChannel(int classes) const {
    if (scoring == Scoring::kChosenClass) return first_class_channel() + 2;
    return first_class_channel() + classes + (activation == Activation::kSoftmax ? 1 : 0);
  }
};

inline constexpr auto kLayouts = std::to_array<Layout>({
    {.name = "YOLOV8", .channels_first = true, .iou_threshold = 0.7F, .overlap = OverlapRule::kProbIou},
    {.name = "YOLOV5", .scoring = Scoring::kTimesObjectness, .iou_threshold = 0.45F},
    {.name = "YOLOX",
     .box_coding = BoxCoding::kGridOffsets,
     .scoring = Scoring::kTimesObjectness,
     .iou_threshold = 0.45F,
     .resize = Resize::kTopLeft},
    {.name = "END_TO_END", .box_format = BoxFormat::kXyxy, .scoring = Scoring::kChosenClass},
    {.name = "DETR",
     .separate_boxes = true,
     .activation = Activation::kSoftmax,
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
});

// The names of all the layouts, or of those with a property.
std::vector<std::string_view> LayoutNames(bool (*holds)(const Layout&) = nullptr);

// For an error message: the usual ways to read a head of this shape, such as "layout YOLOV5 with num_classes 80".
// Those that keep the request's `classes` come first.
std::vector<std::string> UsualReadings(const Shape& head, int classes, bool separate_boxes);

}  // namespace aftermath::detection
