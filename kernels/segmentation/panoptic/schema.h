// The parameters and outputs that the panoptic operators share.
#pragma once

#include <cstdint>

#include "kernels/core/schema.h"
#include "kernels/segmentation/panoptic/faults.h"

namespace aftermath::panoptic {

struct MergeSchema : Schema {
  IntsField thing_ids{this, "thing_ids", {0, kMaxClass}, kRequired};
  IntField label_divisor{this, "label_divisor", {1}, 1000};
  IntField stuff_area_limit{this, "stuff_area_limit", {0}, 0};
  IntField void_label{this, "void_label", {INT32_MIN}, int32_t{kDefaultVoidLabel}};
  BoolField ignore_instance_zero{this, "ignore_instance_zero", false};
  BoolField ids_per_class{this, "ids_per_class", false};
  BoolField with_segments{this, "with_segments", false};

  OutputField panoptic{this, "panoptic", OutputKind::kLabelMap};
  OutputField segment_counts{this, "segment_counts"};
  OutputField segments{this, "segments"};
};

}  // namespace aftermath::panoptic
