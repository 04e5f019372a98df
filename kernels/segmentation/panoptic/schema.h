// The parameters and outputs that the panoptic operators share.
#pragma once

#include <cstdint>

#include "kernels/core/schema.h"
#include "kernels/segmentation/panoptic/faults.h"

namespace aftermath::panoptic {

struct LabelSchema : Schema {
  IntsField thing_ids{this, "thing_ids", {0, kMaxClass}, kRequired};
  IntField label_divisor{this, "label_divisor", {1}, 1000};
  IntField void_label{this, "void_label", {INT32_MIN}, int32_t{kDefaultVoidLabel}};
  BoolField with_segments{this, "with_segments", false};

  OutputField panoptic{this, "panoptic", OutputKind::kLabelMap};
  OutputField segment_counts{this, "segment_counts"};
  OutputField segments{this, "segments"};
};

// For the two that merge a class map and an instance map.
struct MergeSchema : LabelSchema {
  IntField stuff_area_limit{this, "stuff_area_limit", {0}, 0};
  BoolField ignore_instance_zero{this, "ignore_instance_zero", false};
  BoolField ids_per_class{this, "ids_per_class", false};
};

}  // namespace aftermath::panoptic
