// The CPU's search of an IndexNode. Included once for each target, after hwy/highway.h.
#if defined(AFTERMATH_SCENE_SEARCH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef AFTERMATH_SCENE_SEARCH_INL_H
#undef AFTERMATH_SCENE_SEARCH_INL_H
#else
#define AFTERMATH_SCENE_SEARCH_INL_H
#endif

#include <hwy/highway.h>

#include <array>

#include "kernels/detection/suppression/scene/index.h"
#include "kernels/primitives/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aftermath::detection::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using NodeFloats = hn::CappedTag<float, kFanout>;

// The mask of the vector that starts at a leaf's lane `first`.
template <class D>
HWY_INLINE hn::Mask<D> MaskOf(D d, uint32_t lanes, size_t first) {
  const uint64_t bits = lanes >> first;
  return hn::LoadMaskBits(d, reinterpret_cast<const uint8_t*>(&bits));
}

// A bit for each of a node's entries. test(i) gives the mask of the vector that starts at entry i.
template <class D, class Test>
HWY_INLINE uint32_t EntriesWhere(D d, const Test& test) {
  uint64_t bits = 0;
  for (size_t i = 0; i < kFanout; i += hn::Lanes(d)) bits |= aftermath::HWY_NAMESPACE::BitsOf(d, test(i)) << i;
  return static_cast<uint32_t>(bits);
}

// The compiler makes vectors of the loop, but only if it is kept apart from what uses the overlaps.
template <bool kOverSmaller>
[[gnu::noinline]] void FillOverlaps(const AxisBox box, const AxisBox* leaf, const Metric metric,
                                    float* HWY_RESTRICT overlaps) {
  for (int i = 0; i < kFanout; ++i) overlaps[i] = Overlap<kOverSmaller>(box, leaf[i], metric);
}

HWY_INLINE std::array<float, kFanout> OverlapsWithLeaf(const AxisBox& box, const AxisBox* leaf, const Metric& metric) {
  std::array<float, kFanout> overlaps;
  (metric.over_smaller ? FillOverlaps<true> : FillOverlaps<false>)(box, leaf, metric, overlaps.data());
  return overlaps;
}

// A bit for each of the 32 footprints from `first` on that meets this one.
template <class Footprints>
HWY_INLINE uint32_t Meeting(const Footprints& others, size_t first, const Footprint& footprint) {
  const NodeFloats d;
  return EntriesWhere(d, [&](size_t i) {
    const auto meet = [&](int axis, Interval own) {
      return hn::And(hn::Le(hn::LoadU(d, &others.low[axis][first + i]), hn::Set(d, own.high)),
                     hn::Le(hn::Set(d, own.low), hn::LoadU(d, &others.high[axis][first + i])));
    };
    return hn::And(hn::And(meet(0, footprint.x), meet(1, footprint.y)), meet(2, footprint.area));
  });
}

// Shared code that calls this is not compiled for the target, so its caller must be [[gnu::flatten]].
struct VectorSearch {
  static uint32_t Meeting(const IndexNode& node, uint32_t entries, const Footprint& footprint) {
    return entries & HWY_NAMESPACE::Meeting(node, 0, footprint);
  }
};

}  // namespace aftermath::detection::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
