// The inputs, parameters and outputs of `detect`.
#pragma once

#include "kernels/detection/heads/layouts.h"
#include "kernels/detection/masks/plan.h"
#include "kernels/detection/plan/schema.h"

namespace aftermath::detection {

// Keeps every sum of channel counts well inside an int.
inline constexpr int kMaxChannels = 1 << 28;

struct DetectSchema : DetectionSchema {
  DetectSchema() : DetectionSchema(DefaultsAre::kByLayout, /*default_max_detections=*/300) {}

  InputField head{this, "head", Accepts::kFloats, kRequired};
  InputField boxes{this, "boxes", Accepts::kFloats, kOptional};
  InputField anchor_indices{this, "anchor_indices", Accepts::kIntegers, kOptional};
  InputField prototypes{this, "prototypes", Accepts::kFloats, kOptional};
  InputField mask_logits{this, "mask_logits", Accepts::kFloats, kOptional};

  ChoiceField<size_t> layout{this, "layout", LayoutNames(), kRequired};
  IntField num_classes{this, "num_classes", {1, kMaxChannels}, kRequired};
  IntField extra_channels{this, "extra_channels", {0, kMaxChannels}, kOptional};
  BoolField logits{this, "logits", kOptional};
  BoolField normalized{this, "normalized", kOptional};
  BoolField multi_label{this, "multi_label", kOptional};
  IntsField keep_classes{this, "keep_classes", {0}};
  IntField num_keypoints{this, "num_keypoints", {0, kMaxChannels / 4}, 0};
  IntField keypoint_dims{this, "keypoint_dims", {2, 3}, 3};
  BoolField oriented{this, "oriented", false};
  BoolField rescore{this, "rescore", false};

  OutputField extras{this, "extras"};
  OutputField keypoints{this, "keypoints"};
  MaskFields masks{this};
};

}  // namespace aftermath::detection
