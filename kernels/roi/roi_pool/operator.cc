#include "kernels/core/registry.h"
#include "kernels/roi/pooling/pooling_plan.h"

namespace aftermath::roi_pool {

Operator Describe() {
  const auto read = [](ArgumentReader& reader) { return roi::ReadPoolingPlan(reader, roi::Reduction::kMax); };
  return {"roi_pool", read, roi::SamplePooling};
}

}  // namespace aftermath::roi_pool
