#include "kernels/detection/heads/head_simd.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/detection/heads/head_simd.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/primitives/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aftermath::detection::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using aftermath::HWY_NAMESPACE::LoadFloats;
using aftermath::HWY_NAMESPACE::Prefetch;
using aftermath::HWY_NAMESPACE::PrefetchAhead;

using Floats = hn::CappedTag<float, 16>;
using Labels = hn::RebindToSigned<Floats>;

// In both forms the last vector overlaps the one before it rather than run past the end; a value may be seen twice.

template <class T>
Best FindOneBest(const T* values, int stride, int classes, float objectness) {
  Best best;
  const Floats d;
  const auto lanes = static_cast<int>(hn::Lanes(d));
  if (stride != 1 || classes < lanes) {
    for (int label = 0; label < classes; ++label) best.See(Widen(values[label * stride]) * objectness, label);
    return best;
  }
  const auto load = [&](int start) HWY_ATTR { return hn::Mul(LoadFloats(d, values + start), hn::Set(d, objectness)); };
  auto highest = hn::Set(d, best.value);
  auto labels = hn::Zero(Labels());
  auto nans = hn::FirstN(d, 0);
  for (int next = 0; next < classes; next += lanes) {
    const int start = std::min(next, classes - lanes);
    const auto better = hn::Gt(load(start), highest);
    highest = hn::IfThenElse(better, load(start), highest);
    labels = hn::IfThenElse(hn::RebindMask(Labels(), better), hn::Iota(Labels(), start), labels);
    nans = hn::Or(nans, hn::IsNaN(load(start)));
  }
  const auto winners = hn::RebindMask(Labels(), hn::Eq(highest, hn::MaxOfLanes(d, highest)));
  best.label = hn::GetLane(hn::MinOfLanes(Labels(), hn::IfThenElse(winners, labels, hn::Set(Labels(), classes))));
  return {Widen(values[best.label]) * objectness, best.label, !hn::AllFalse(d, nans)};
}

void Record(const Best& best, Bests& bests, int place) {
  bests.values[place] = best.saw_nan ? NAN : best.value;
  bests.labels[place] = best.label;
}

// Best::See for `kRows` classes from `label` on, wherever one is not below `floor`. Memory is quicker when several
// rows are read at once.
template <int kRows, class T>
HWY_INLINE void SeeRows(const T* row, const T* objectness, ptrdiff_t stride, int label, int count, float floor,
                        Bests& bests) {
  constexpr size_t kBytesAhead = 256 * sizeof(T);
  const Floats d;
  const auto lanes = static_cast<int>(hn::Lanes(d));
  for (int next = 0; next < count; next += lanes) {
    const int start = std::min(next, count - lanes);
    const auto factor = objectness != nullptr ? LoadFloats(d, objectness + start) : hn::Set(d, 1);
    const auto value = [&](int i) HWY_ATTR { return hn::Mul(LoadFloats(d, row + i * stride + start), factor); };
    auto below = hn::FirstN(d, lanes);
    for (int i = 0; i < kRows; ++i) {
      Prefetch(row + i * stride + start, kBytesAhead);
      below = hn::And(below, hn::Lt(value(i), hn::Set(d, floor)));
    }
    if (hn::AllTrue(d, below)) continue;
    auto best = hn::LoadU(d, &bests.values[start]);
    auto labels = hn::LoadU(Labels(), &bests.labels[start]);
    for (int i = 0; i < kRows; ++i) {
      const auto better = hn::Or(hn::Gt(value(i), best), hn::IsNaN(value(i)));
      best = hn::IfThenElse(better, value(i), best);
      labels = hn::IfThenElse(hn::RebindMask(Labels(), better), hn::Set(Labels(), label + i), labels);
    }
    hn::StoreU(best, d, &bests.values[start]);
    hn::StoreU(labels, Labels(), &bests.labels[start]);
  }
}

template <class T>
void FindInColumns(const Head& head, Anchor first, int count, Bests& bests) {
  constexpr int kRows = 8;
  const int stride = head.anchors;
  const T* values = head.values.As<T>() + head.Position(first, 0);
  const T* objectness = head.has_objectness() ? values - stride : nullptr;
  if (count < static_cast<int>(hn::Lanes(Floats()))) {
    for (int i = 0; i < count; ++i) {
      Record(FindOneBest(values + i, stride, head.classes, objectness != nullptr ? Widen(objectness[i]) : 1), bests, i);
    }
    return;
  }
  std::fill_n(bests.values.begin(), count, -INFINITY);
  std::fill_n(bests.labels.begin(), count, 0);
  int label = 0;
  for (; label + kRows <= head.classes; label += kRows) {
    SeeRows<kRows>(values + label * stride, objectness, stride, label, count, head.floor, bests);
  }
  for (; label < head.classes; ++label)
    SeeRows<1>(values + label * stride, objectness, stride, label, count, head.floor, bests);
}

template <class T>
void FindInRows(const Head& head, Anchor first, int count, Bests& bests) {
  const Floats d;
  const auto lanes = static_cast<int>(hn::Lanes(d));
  const auto floor = hn::Set(d, head.floor);
  const int classes = head.classes;
  const T* row = head.values.As<T>() + head.Position(first, 0);
  for (int i = 0; i < count; ++i, row += head.channels) {
    const float objectness = head.has_objectness() ? Widen(row[-1]) : 1;
    auto below = hn::FirstN(d, classes < lanes ? 0 : lanes);
    for (int next = 0; next < classes && classes >= lanes; next += lanes) {
      PrefetchAhead(row + next);
      const auto values = LoadFloats(d, row + std::min(next, classes - lanes));
      below = hn::And(below, hn::Lt(hn::Mul(values, hn::Set(d, objectness)), floor));
    }
    bests.values[i] = -INFINITY;
    if (!hn::AllTrue(d, below)) Record(FindOneBest(row, 1, classes, objectness), bests, i);
  }
}

void FindBests(const Head& head, Anchor first, int count, Bests& bests) {
  VisitFloatType(head.values.dtype, [&]<class T>(T) {
    (head.channels_last ? FindInRows<T> : FindInColumns<T>)(head, first, count, bests);
  });
}

Best FindBestLogit(const Head& head, Anchor anchor) {
  return VisitFloatType(head.values.dtype, [&]<class T>(T) {
    return FindOneBest(head.values.As<T>() + head.Position(anchor, 0), head.channel_stride(), head.classes, 1);
  });
}

// The compiler makes vectors of the loop over a chunk, so that Exp is written once.
template <class T>
uint64_t SumTerms(const T* logits, int stride, int count, float highest) {
  constexpr int kChunk = 128;
  constexpr int kPadding = 16;  // Spares the loop a tail of single values.
  const Floats d;
  const auto lanes = static_cast<int>(hn::Lanes(d));
  uint64_t sum = 0;
  for (int first = 0; first < count; first += kChunk) {
    std::array<float, kChunk> chunk;
    chunk.fill(-INFINITY);
    const int size = std::min(kChunk, count - first);
    if (stride == 1 && size >= lanes) {
      for (int next = 0; next < size; next += lanes) {
        const int start = std::min(next, size - lanes);
        hn::StoreU(LoadFloats(d, logits + first + start), d, &chunk[start]);
      }
    } else {
      for (int i = 0; i < size; ++i) chunk[i] = Widen(logits[(first + i) * stride]);
    }
    for (int i = 0; i < RoundUp(size, kPadding); ++i) sum += InFixedPoint(Exp(chunk[i] - highest));
  }
  return sum;
}

uint64_t SumSoftmaxTerms(const Head& head, Anchor anchor, float highest) {
  return VisitFloatType(head.values.dtype, [&]<class T>(T) {
    return SumTerms(head.values.As<T>() + head.Position(anchor, 0), head.channel_stride(), head.classes + 1, highest);
  });
}

}  // namespace
}  // namespace aftermath::detection::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aftermath::detection {

HWY_EXPORT(FindBests);
HWY_EXPORT(FindBestLogit);
HWY_EXPORT(SumSoftmaxTerms);

void FindBests(const Head& head, Anchor first, int count, Bests& bests) {
  HWY_DYNAMIC_DISPATCH(FindBests)(head, first, count, bests);
}

Best FindBestLogit(const Head& head, Anchor anchor) { return HWY_DYNAMIC_DISPATCH(FindBestLogit)(head, anchor); }

uint64_t SumSoftmaxTerms(const Head& head, Anchor anchor, float highest) {
  return HWY_DYNAMIC_DISPATCH(SumSoftmaxTerms)(head, anchor, highest);
}

}  // namespace aftermath::detection
#endif
