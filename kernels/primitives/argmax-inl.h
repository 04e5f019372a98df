// ArgMax on the CPU's vectors. Included once for each target, after hwy/highway.h.
#if defined(AFTERMATH_ARGMAX_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef AFTERMATH_ARGMAX_INL_H
#undef AFTERMATH_ARGMAX_INL_H
#else
#define AFTERMATH_ARGMAX_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>

#include "kernels/primitives/argmax.h"
#include "kernels/primitives/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aftermath::HWY_NAMESPACE {

// ArgMax::See in every lane. A lane that has seen a NaN keeps a NaN in `largest`.
template <class D, class Indices = hn::RebindToSigned<D>>
HWY_INLINE void SeeInLanes(D /*d*/, hn::Vec<D> values, hn::Vec<Indices> indices, hn::Vec<D>& largest,
                           hn::Vec<Indices>& largest_indices) {
  const auto replaces = hn::Or(hn::Gt(values, largest), hn::IsNaN(values));
  largest = hn::IfThenElse(replaces, values, largest);
  largest_indices = hn::IfThenElse(hn::RebindMask(Indices(), replaces), indices, largest_indices);
}

// Of `count` values, which fill at least one vector. load(i) gives the vector that starts at value i.
template <class D, class Load>
HWY_INLINE ArgMax ArgMaxOfRow(D d, int count, const Load& load) {
  const hn::RebindToSigned<D> di;
  const auto lanes = static_cast<int>(hn::Lanes(d));
  auto largest = hn::Set(d, -INFINITY);
  auto indices = hn::Zero(di);
  for (int next = 0; next < count; next += lanes) {
    const int start = std::min(next, count - lanes);  // The last vector overlaps the one before it.
    SeeInLanes(d, load(start), hn::Iota(di, start), largest, indices);
  }
  const auto overall = hn::MaxOfLanes(d, largest);
  const auto winners = hn::RebindMask(di, hn::Eq(largest, overall));
  return {hn::GetLane(overall), hn::GetLane(hn::MinOfLanes(di, hn::IfThenElse(winners, indices, hn::Set(di, count)))),
          !hn::AllFalse(d, hn::IsNaN(largest))};
}

}  // namespace aftermath::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
