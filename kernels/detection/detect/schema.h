// The inputs, parameters and outputs of `detect`.
#pragma once

#include <string>

#include "kernels/detection/heads/layouts.h"
#include "kernels/detection/masks/plan.h"
#include "kernels/detection/plan/schema.h"

namespace aftermath::detection {

// Keeps every sum of channel counts well inside an int.
inline constexpr int kMaxChannels = 1 << 28;

// NAME_scale and NAME_zero_point, for an input that may be quantised.
struct QuantisationFields {
  static constexpr IntRange kBytes{INT8_MIN, UINT8_MAX};

  QuantisationFields(Schema* schema, const InputField& input)
      : scale_name(std::string(input.name) + "_scale"),
        zero_point_name(std::string(input.name) + "_zero_point"),
        scale(schema, scale_name, kOptional),
        zero_point(schema, zero_point_name, kBytes, kOptional) {}

  std::string scale_name;
  std::string zero_point_name;
  FloatField scale;
  IntField zero_point;
};

// An input that may be a list of levels, with NAME_scales and NAME_zero_points too.
struct BranchFields {
  BranchFields(Schema* schema, std::string_view name, Presence presence)
      : input(schema, name, Accepts::kFloatsOrQuantised, presence),
        quantisation(schema, input),
        scales_name(quantisation.scale_name + "s"),
        zero_points_name(quantisation.zero_point_name + "s"),
        scales(schema, scales_name),
        zero_points(schema, zero_points_name, QuantisationFields::kBytes) {}

  LevelsField input;
  QuantisationFields quantisation;
  std::string scales_name;
  std::string zero_points_name;
  FloatsField scales;
  IntsField zero_points;
};

struct DetectSchema : DetectionSchema {
  DetectSchema() : DetectionSchema(DefaultsAre::kByLayout, /*default_max_detections=*/300) {}

  BranchFields head{this, "head", kRequired};
  BranchFields boxes{this, "boxes", kOptional};
  InputField anchor_indices{this, "anchor_indices", Accepts::kIntegers, kOptional};
  InputField prototypes{this, "prototypes", Accepts::kFloatsOrQuantised, kOptional};
  QuantisationFields prototypes_quantisation{this, prototypes};
  InputField mask_logits{this, "mask_logits", Accepts::kFloatsOrQuantised, kOptional};
  QuantisationFields mask_logits_quantisation{this, mask_logits};

  ChoiceField<size_t> layout{this, "layout", LayoutNames(), kRequired};
  IntField num_classes{this, "num_classes", {1, kMaxChannels}, kRequired};
  IntField extra_channels{this, "extra_channels", {0, kMaxChannels}, kOptional};
  BoolField logits{this, "logits", kOptional};
  BoolField normalized{this, "normalized", kOptional};
  BoolField multi_label{this, "multi_label", kOptional};
  IntsField keep_classes{this, "keep_classes", {0}};
  IntField num_keypoints{this, "num_keypoints", {0, kMaxChannels / 4}, kOptional};
  IntField keypoint_dims{this, "keypoint_dims", {2, 3}, kOptional};
  BoolField oriented{this, "oriented", false};
  BoolField rescore{this, "rescore", false};
  ChoiceField<BoxFormat> box_format{this, "box_format", {"XYXY", "XYWH", "CXCYWH", "CXCYWHR"}, kOptional};

  // A request with any field from here to `last_raw_field` has a raw head.
  BranchFields objectness{this, "objectness", kOptional};
  BranchFields extra_values{this, "extras", kOptional};
  LevelsField anchors{this, "anchors", Accepts::kFloats, kOptional};
  BoolField softmax{this, "softmax", kOptional};
  BoolField extras_first{this, "extras_first", false};
  BoolField y_first{this, "y_first", kOptional};
  FloatsField delta_scales{this, "delta_scales"};
  IntField distance_bins{this, "distance_bins", {1, kMaxDistanceBins}, kOptional};
  IntsField strides{this, "strides", {1}};
  FloatsField anchor_sizes{this, "anchor_sizes"};
  FloatsField aspect_ratios{this, "aspect_ratios"};
  IntsField anchors_per_cell{this, "anchors_per_cell", {1, AnchorGrids::kMaxShapes}};
  FloatField cell_offset{this, "cell_offset", kOptional};
  LimitField level_top_k{this, "level_top_k", kOptional};
  BoolField clip_first{this, "clip_first", kOptional};
  FloatField min_box_size{this, "min_box_size", kOptional};
  const Field& last_raw_field = min_box_size;

  OutputField extras{this, "extras"};
  OutputField keypoints{this, "keypoints"};
  MaskFields masks{this};
};

inline const DetectSchema& DetectFields() { return SchemaOf<DetectSchema>(); }

}  // namespace aftermath::detection
