// The inputs, parameters and outputs that every suppressing operator has.
#pragma once

#include <cstdint>
#include <optional>

#include "kernels/core/schema.h"
#include "kernels/detection/suppression/soft/decay.h"
#include "kernels/detection/task.h"
#include "kernels/primitives/placement_arguments.h"

namespace aftermath::detection {

struct DetectionSchema : Schema {
  // Whether an operator's defaults are the same for every request, or depend on the layout of a detector's head.
  enum class DefaultsAre : uint8_t { kFixed, kByLayout };

  DetectionSchema(DefaultsAre defaults, int32_t default_max_detections)
      : iou_threshold(this, "iou_threshold", defaults == DefaultsAre::kFixed ? kRequired : kOptional),
        max_detections(this, "max_detections", default_max_detections),
        placement(this, kOptional, defaults == DefaultsAre::kFixed ? std::optional(Resize::kLetterbox) : std::nullopt) {
    if (defaults == DefaultsAre::kByLayout) overlap.fallback = std::nullopt;
  }

  FloatField score_threshold{this, "score_threshold", kOptional};
  FloatsField class_thresholds{this, "class_thresholds"};
  IntField background_class{this, "background_class", {-1}, -1};

  FloatField iou_threshold;
  ChoiceField<OverlapRule> overlap{this, "overlap", {"IOU", "PROB_IOU", "IOS"}, OverlapRule::kIou};
  BoolField pixel_inclusive{this, "pixel_inclusive", false};
  BoolField class_agnostic{this, "class_agnostic", false};
  FloatField eta{this, "eta", 1.0F};
  ChoiceField<SoftNms> soft_nms{this, "soft_nms", {"NONE", "LINEAR", "GAUSSIAN"}, SoftNms::kNone};
  FloatField sigma{this, "sigma", 0.5F};

  LimitField top_k{this, "top_k"};
  LimitField max_per_class{this, "max_per_class"};
  LimitField max_detections;

  PlacementFields placement;
  BoolField clip{this, "clip", true};
  BoolField global_indices{this, "global_indices", false};

  OutputField counts{this, "counts"};
  OutputField kept_boxes{this, "boxes"};
  OutputField kept_scores{this, "scores"};
  OutputField classes{this, "classes"};
  OutputField indices{this, "indices"};
  OutputField oriented_boxes{this, "oriented_boxes"};

  [[nodiscard]] Outputs BindRows(const Buffers& buffers) const {
    Outputs out{};
    out.counts = buffers.output<int>(counts);
    out.boxes = buffers.output<AxisBox>(kept_boxes);
    out.scores = buffers.output<float>(kept_scores);
    out.classes = buffers.output<int>(classes);
    out.indices = buffers.output<int>(indices);
    out.oriented_boxes = buffers.output<float>(oriented_boxes);
    return out;
  }
};

}  // namespace aftermath::detection
