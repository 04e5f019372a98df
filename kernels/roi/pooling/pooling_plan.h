// The plan of roi_pool and roi_align.
#pragma once

#include <memory>

#include "kernels/core/plan.h"
#include "kernels/roi/pooling/pooling.h"

namespace aftermath::roi {

std::unique_ptr<Plan> ReadPoolingPlan(ArgumentReader& reader, Reduction reduction);

// For Operator::sample.
Arguments SamplePooling();

}  // namespace aftermath::roi
