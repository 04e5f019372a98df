#include "kernels/segmentation/panoptic_queries/queries.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/segmentation/panoptic_queries/relabel_simd.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace aftermath::panoptic_queries::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// A vector seldom holds more than two slots, so it takes one look-up for each, and no gather.
void Relabel(const Queries& queries, int image, int32_t* pixels, int64_t count) {
  const hn::CappedTag<int32_t, 16> d;
  const auto step = static_cast<int64_t>(hn::Lanes(d));
  int64_t next = 0;
  for (; next + step <= count; next += step) {
    const auto slots = hn::LoadU(d, pixels + next);
    auto labels = hn::Set(d, queries.LabelOf(image, pixels[next]));
    for (auto pending = hn::Ne(slots, hn::Set(d, pixels[next])); !hn::AllFalse(d, pending);) {
      const int32_t slot = pixels[next + static_cast<int64_t>(hn::FindKnownFirstTrue(d, pending))];
      const auto same = hn::Eq(slots, hn::Set(d, slot));
      labels = hn::IfThenElse(same, hn::Set(d, queries.LabelOf(image, slot)), labels);
      pending = hn::AndNot(same, pending);
    }
    hn::StoreU(labels, d, pixels + next);
  }
  for (; next < count; ++next) pixels[next] = queries.LabelOf(image, pixels[next]);
}

}  // namespace aftermath::panoptic_queries::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aftermath::panoptic_queries {

HWY_EXPORT(Relabel);

void Relabel(const Queries& queries, int image, int32_t* pixels, int64_t count) {
  HWY_DYNAMIC_DISPATCH(Relabel)(queries, image, pixels, count);
}

}  // namespace aftermath::panoptic_queries
#endif
