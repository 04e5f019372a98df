#include <array>

#include "kernels/detection/heads/raw/distances.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/detection/heads/raw/distances_simd.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/primitives/resampling-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aftermath::detection::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

#if HWY_TARGET == HWY_SCALAR

BoxValues MeanDistances(const Row& row, int bins) { return ScalarDistances::Means(row, bins); }

#else

constexpr int kSides = 4;
using Sides = hn::FixedTag<float, kSides>;

template <class T>
HWY_INLINE hn::Vec<Sides> LoadBin(const T* first, ptrdiff_t stride, Quantisation quantisation) {
  const Sides d;
  if constexpr (sizeof(T) == 1) {
    const hn::RebindToSigned<Sides> di;
    const auto bytes = hn::Dup128VecFromValues(di, first[0], first[stride], first[2 * stride], first[3 * stride]);
    const auto steps = hn::Sub(bytes, hn::Set(di, quantisation.zero_point));
    return hn::Mul(hn::ConvertTo(d, steps), hn::Set(d, quantisation.scale));
  } else {
    return hn::Dup128VecFromValues(d, Widen(first[0]), Widen(first[stride]), Widen(first[2 * stride]),
                                   Widen(first[3 * stride]));
  }
}

template <class T>
BoxValues MeansOf(const T* values, const Row& row, int bins) {
  // The exponentials take most of the time, so they fill whole vectors of any width.
  const hn::CappedTag<float, 4 * kSides> wide;
  const Sides d;
  const ptrdiff_t stride = row.part.channel_stride;
  const Quantisation quantisation = row.part.quantisation;
  alignas(64) std::array<float, kMaxDistanceBins * kSides> terms;
  auto highest = hn::Set(d, -INFINITY);
  auto weighted = hn::Zero(d);
  for (int bin = 0; bin < bins; ++bin) {
    const auto logits = LoadBin(values + row.start + bin * stride, bins * stride, quantisation);
    highest = hn::Max(highest, logits);
    if constexpr (sizeof(T) > 1) weighted = hn::Add(weighted, hn::Mul(logits, hn::Zero(d)));
    hn::Store(logits, d, &terms[bin * kSides]);
  }
  for (int bin = bins; bin % 4 != 0; ++bin) hn::Store(highest, d, &terms[bin * kSides]);

  BoxValues sides{};
  hn::Store(highest, d, &sides.x);
  const auto shift = hn::LoadDup128(wide, &sides.x);
  for (int start = 0; start < bins * kSides; start += static_cast<int>(hn::Lanes(wide))) {
    const auto shifted = hn::Sub(hn::Load(wide, &terms[start]), shift);
    hn::Store(aftermath::HWY_NAMESPACE::FloatExpLanes(wide, shifted), wide, &terms[start]);
  }
  auto tail = hn::Zero(d);
  for (int bin = bins - 1; bin >= 0; --bin) {
    weighted = hn::Add(weighted, tail);
    tail = hn::Add(tail, hn::Load(d, &terms[bin * kSides]));
  }
  hn::Store(hn::Div(weighted, tail), d, &sides.x);
  return sides;
}

BoxValues MeanDistances(const Row& row, int bins) {
  return VisitElements(row.part.values, [&](const auto* values) HWY_ATTR { return MeansOf(values, row, bins); });
}

#endif

}  // namespace
}  // namespace aftermath::detection::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aftermath::detection {

HWY_EXPORT(MeanDistances);

BoxValues VectorDistances::Means(const Row& row, int bins) { return HWY_DYNAMIC_DISPATCH(MeanDistances)(row, bins); }

}  // namespace aftermath::detection
#endif
