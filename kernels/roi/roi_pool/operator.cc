#include "kernels/core/registry.h"
#include "kernels/roi/pooling/plan.h"

namespace aftermath::roi_pool {

Operator Describe() {
  const auto read = [](ArgumentReader& reader) { return roi::ReadPoolingPlan(reader, roi::Reduction::kMax); };
  return {.name = "roi_pool",
          .read = read,
          .sample = roi::SamplePooling,
          .schema = &SchemaOf<roi::RoiPoolSchema>(),
          .exact = true};
}

}  // namespace aftermath::roi_pool
