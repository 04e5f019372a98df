#include "kernels/core/registry.h"
#include "kernels/roi/pooling/plan.h"

namespace aftermath::roi_align {

Operator Describe() {
  const auto read = [](ArgumentReader& reader) { return roi::ReadPoolingPlan(reader, roi::Reduction::kMean); };
  return {.name = "roi_align", .read = read, .sample = roi::SamplePooling, .schema = &SchemaOf<roi::RoiAlignSchema>()};
}

}  // namespace aftermath::roi_align
