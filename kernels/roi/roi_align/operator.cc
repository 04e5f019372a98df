#include "kernels/core/registry.h"
#include "kernels/roi/pooling/pooling_plan.h"

namespace aftermath::roi_align {

Operator Describe() {
  const auto read = [](ArgumentReader& reader) { return roi::ReadPoolingPlan(reader, roi::Reduction::kMean); };
  return {"roi_align", read, roi::SamplePooling};
}

}  // namespace aftermath::roi_align
