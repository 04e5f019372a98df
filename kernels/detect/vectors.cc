#include "kernels/detect/vectors.h"

#include <algorithm>
#include <bit>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/detect/vectors.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/core/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aftermath::HWY_NAMESPACE {
namespace {

using detect::Anchor;
using detect::Best;
using detect::Head;
using Floats = hn::CappedTag<float, 16>;

// In both forms the last vector overlaps the one before it rather than run past the end; a value may be seen twice.

template <class T>
void SeeAll(const T* values, int stride, int classes, float objectness, Best& best) {
  for (int label = 0; label < classes; ++label) best.See(Widen(values[label * stride]) * objectness, label);
}

template <class T>
void SeeColumns(const Head& head, Anchor first, std::span<Best> bests) {
  const Floats d;
  const auto lanes = static_cast<int>(hn::Lanes(d));
  const auto count = static_cast<int>(bests.size());
  const auto floor = hn::Set(d, head.floor);
  const int stride = head.anchors;
  const T* row = head.values.As<T>() + head.Position(first, 0);
  const T* objectness = head.has_objectness() ? row - stride : nullptr;
  const auto factor = [&](int i) HWY_ATTR { return objectness != nullptr ? Widen(objectness[i]) : 1; };
  if (count < lanes) {
    for (int i = 0; i < count; ++i) SeeAll(row + i, stride, head.classes, factor(i), bests[i]);
    return;
  }
  for (int label = 0; label < head.classes; ++label, row += stride) {
    for (int next = 0; next < count; next += lanes) {
      const int start = std::min(next, count - lanes);
      __builtin_prefetch(row + stride + start);  // The next row is too far away for the hardware to foresee.
      auto values = LoadFloats(d, row + start);
      if (objectness != nullptr) values = hn::Mul(values, LoadFloats(d, objectness + start));
      const auto below = hn::Lt(values, floor);
      if (HWY_LIKELY(hn::AllTrue(d, below))) continue;
      for (uint64_t bits = BitsOf(d, hn::Not(below)); bits != 0; bits &= bits - 1) {
        const int i = start + std::countr_zero(bits);
        bests[i].See(Widen(row[i]) * factor(i), label);
      }
    }
  }
}

template <class T>
void SeeRows(const Head& head, Anchor first, std::span<Best> bests) {
  const Floats d;
  const auto lanes = static_cast<int>(hn::Lanes(d));
  const auto floor = hn::Set(d, head.floor);
  const int classes = head.classes;
  const T* row = head.values.As<T>() + head.Position(first, 0);
  for (Best& best : bests) {
    const float objectness = head.has_objectness() ? Widen(row[-1]) : 1;
    auto below = hn::FirstN(d, classes < lanes ? 0 : lanes);
    for (int next = 0; next < classes && classes >= lanes; next += lanes) {
      const auto values = LoadFloats(d, row + std::min(next, classes - lanes));
      below = hn::And(below, hn::Lt(hn::Mul(values, hn::Set(d, objectness)), floor));
    }
    if (!hn::AllTrue(d, below)) SeeAll(row, 1, classes, objectness, best);
    row += head.channels;
  }
}

void SeePossibleValues(const Head& head, Anchor first, std::span<Best> bests) {
  VisitFloatType(head.values.dtype,
                 [&]<class T>(T) { (head.channels_last ? SeeRows<T> : SeeColumns<T>)(head, first, bests); });
}

}  // namespace
}  // namespace aftermath::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aftermath {

HWY_EXPORT(SeePossibleValues);

void detect::SeePossibleValues(const Head& head, Anchor first, std::span<Best> bests) {
  HWY_DYNAMIC_DISPATCH(SeePossibleValues)(head, first, bests);
}

}  // namespace aftermath
#endif
