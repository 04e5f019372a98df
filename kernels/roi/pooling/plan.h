// The plan of roi_pool and roi_align.
#pragma once

#include <memory>

#include "kernels/core/plan.h"
#include "kernels/roi/pooling/problem.h"

namespace aftermath::roi {

struct RoiPoolSchema : Schema {
  InputField features{this, "features", Accepts::kFloats, kRequired};
  InputField rois{this, "rois", Accepts::kFloats, kRequired};

  IntField pooled_height{this, "pooled_height", {1}, kRequired};
  IntField pooled_width{this, "pooled_width", {1}, kRequired};
  FloatField spatial_scale{this, "spatial_scale", 1.0F};
  BoolField channels_last{this, "channels_last", false};

  OutputField pooled{this, "pooled", OutputKind::kDense};
};

struct RoiAlignSchema : RoiPoolSchema {
  IntField sampling_ratio{this, "sampling_ratio", {-1}, -1};
  BoolField aligned{this, "aligned", false};
};

std::unique_ptr<Plan> ReadPoolingPlan(ArgumentReader& reader, Reduction reduction);

// For Operator::sample.
Arguments SamplePooling();

}  // namespace aftermath::roi
