// What each `layout` of `detect` means.
#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "kernels/detection/heads/head.h"
#include "kernels/detection/plan/settings.h"

namespace aftermath::detection {

struct Layout {
  std::string_view name;
  std::string_view channels;  // For error messages.
  Scoring scoring;
  BoxFormat box_format = BoxFormat::kCxcywh;
  bool channels_first = false;
  bool normalized = false;
  float score_threshold = 0.25F;
  float iou_threshold = 1;
  Resize resize = Resize::kLetterbox;
  OverlapRule overlap = OverlapRule::kIou;

  [[nodiscard]] constexpr bool separate_boxes() const {
    return scoring == Scoring::kSigmoid || scoring == Scoring::kSoftmax;
  }
};

inline constexpr std::array<Layout, 7> kLayouts = {{
    {.name = "YOLOV8",
     .channels = "4 + num_classes",
     .scoring = Scoring::kScores,
     .channels_first = true,
     .iou_threshold = 0.7F,
     .overlap = OverlapRule::kProbIou},
    {.name = "YOLOV5", .channels = "5 + num_classes", .scoring = Scoring::kObjectness, .iou_threshold = 0.45F},
    {.name = "YOLOX",
     .channels = "5 + num_classes",
     .scoring = Scoring::kObjectness,
     .box_format = BoxFormat::kYolox,
     .iou_threshold = 0.45F,
     .resize = Resize::kTopLeft},
    {.name = "END_TO_END", .channels = "6", .scoring = Scoring::kScoreAndClass, .box_format = BoxFormat::kXyxy},
    {.name = "DETR",
     .channels = "num_classes + 1",
     .scoring = Scoring::kSoftmax,
     .normalized = true,
     .score_threshold = 0.5F,
     .resize = Resize::kStretch},
    {.name = "RT_DETR",
     .channels = "num_classes",
     .scoring = Scoring::kSigmoid,
     .normalized = true,
     .score_threshold = 0.5F,
     .resize = Resize::kStretch},
    {.name = "END_TO_END_NORMALIZED",
     .channels = "6",
     .scoring = Scoring::kScoreAndClass,
     .normalized = true,
     .resize = Resize::kStretch},
}};

inline std::vector<std::string_view> LayoutNames() {
  std::vector<std::string_view> names;
  for (const Layout& layout : kLayouts) names.push_back(layout.name);
  return names;
}

}  // namespace aftermath::detection
