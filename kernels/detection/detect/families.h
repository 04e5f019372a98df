// What each `layout` of `detect` means.
#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "kernels/detection/detect/head.h"
#include "kernels/detection/suppression/settings.h"

namespace aftermath::detect {

using suppression::BoxFormat;
using suppression::Resize;

struct Family {
  std::string_view name;
  std::string_view channels;  // For error messages.
  Scoring scoring;
  BoxFormat box_format = BoxFormat::kCxcywh;
  bool channels_first = false;
  bool normalised = false;
  float score_threshold = 0.25F;
  float iou_threshold = 1;
  Resize resize = Resize::kLetterbox;
  suppression::OverlapRule overlap = suppression::OverlapRule::kIou;

  [[nodiscard]] constexpr bool separate_boxes() const {
    return scoring == Scoring::kSigmoid || scoring == Scoring::kSoftmax;
  }
};

inline constexpr std::array<Family, 7> kFamilies = {{
    {.name = "YOLOV8",
     .channels = "4 + num_classes",
     .scoring = Scoring::kScores,
     .channels_first = true,
     .iou_threshold = 0.7F,
     .overlap = suppression::OverlapRule::kProbIou},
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
     .normalised = true,
     .score_threshold = 0.5F,
     .resize = Resize::kStretch},
    {.name = "RT_DETR",
     .channels = "num_classes",
     .scoring = Scoring::kSigmoid,
     .normalised = true,
     .score_threshold = 0.5F,
     .resize = Resize::kStretch},
    {.name = "END_TO_END_NORMALIZED",
     .channels = "6",
     .scoring = Scoring::kScoreAndClass,
     .normalised = true,
     .resize = Resize::kStretch},
}};

inline std::vector<std::string_view> LayoutNames() {
  std::vector<std::string_view> names;
  for (const Family& family : kFamilies) names.push_back(family.name);
  return names;
}

}  // namespace aftermath::detect
