// What each `layout` of `detect` means.
#pragma once

#include <array>
#include <string_view>

#include "kernels/detection/detect/head.h"
#include "kernels/detection/suppression/settings.h"

namespace aftermath::detect {

using suppression::BoxFormat;
using suppression::Resize;

struct Family {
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

inline constexpr int kDefaultMaxDetections = 300;

inline const Family& ReadFamily(ArgumentReader& reader) {
  static constexpr std::array<Family, 7> kFamilies = {{
      {.channels = "4 + num_classes",
       .scoring = Scoring::kScores,
       .channels_first = true,
       .iou_threshold = 0.7F,
       .overlap = suppression::OverlapRule::kProbIou},
      {.channels = "5 + num_classes", .scoring = Scoring::kObjectness, .iou_threshold = 0.45F},
      {.channels = "5 + num_classes",
       .scoring = Scoring::kObjectness,
       .box_format = BoxFormat::kYolox,
       .iou_threshold = 0.45F,
       .resize = Resize::kTopLeft},
      {.channels = "6", .scoring = Scoring::kScoreAndClass, .box_format = BoxFormat::kXyxy},
      {.channels = "num_classes + 1",
       .scoring = Scoring::kSoftmax,
       .normalised = true,
       .score_threshold = 0.5F,
       .resize = Resize::kStretch},
      {.channels = "num_classes",
       .scoring = Scoring::kSigmoid,
       .normalised = true,
       .score_threshold = 0.5F,
       .resize = Resize::kStretch},
      {.channels = "6", .scoring = Scoring::kScoreAndClass, .normalised = true, .resize = Resize::kStretch},
  }};
  return kFamilies.at(reader.Choice<size_t>(
      "layout", {"YOLOV8", "YOLOV5", "YOLOX", "END_TO_END", "DETR", "RT_DETR", "END_TO_END_NORMALIZED"}));
}

}  // namespace aftermath::detect
