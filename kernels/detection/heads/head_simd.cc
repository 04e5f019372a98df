#include "kernels/detection/heads/head_simd.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/detection/heads/head_simd.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/primitives/argmax-inl.h"
#include "kernels/primitives/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aftermath::detection::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using aftermath::HWY_NAMESPACE::ArgMaxOfRow;
using aftermath::HWY_NAMESPACE::LoadFloats;
using aftermath::HWY_NAMESPACE::Prefetch;
using aftermath::HWY_NAMESPACE::PrefetchAhead;
using aftermath::HWY_NAMESPACE::SeeInLanes;

using Floats = hn::CappedTag<float, 16>;
using Bits = hn::RebindToUnsigned<Floats>;
using Labels = hn::RebindToSigned<Floats>;

// Head::NanIfInvalid, on vectors.
HWY_INLINE hn::Vec<Floats> NanIfInvalid(ValueRange valid, hn::Vec<Floats> values) {
  const Floats d;
  const auto inside = hn::And(hn::Ge(values, hn::Set(d, valid.lowest)), hn::Le(values, hn::Set(d, valid.highest)));
  return hn::IfThenElse(inside, values, hn::NaN(d));
}

// SkippedValues::Contain for many vectors: take the maximum of their Offsets(), and test only that with AreSkipped().
HWY_INLINE hn::Vec<Bits> Offsets(SkippedValues skipped, hn::Vec<Floats> channels, hn::Vec<Floats> multipliers) {
  return hn::BitCast(Bits(), hn::MulAdd(channels, multipliers, hn::Set(Floats(), -skipped.lowest)));
}

HWY_INLINE bool AreSkipped(SkippedValues skipped, hn::Vec<Bits> offsets) {
  return hn::AllTrue(Bits(), hn::Lt(offsets, hn::Set(Bits(), skipped.width_bits)));
}

template <class T>
ArgMax FindBestClass(const Head& head, const T* channels, float multiplier) {
  const Floats d;
  const int stride = head.channel_stride();
  if (stride == 1 && head.classes >= static_cast<int>(hn::Lanes(d))) {
    return ArgMaxOfRow(d, head.classes, [&, valid = head.valid](int start) HWY_ATTR {
      return NanIfInvalid(valid, hn::Mul(LoadFloats(d, channels + start), hn::Set(d, multiplier)));
    });
  }
  ArgMax best;
  for (int label = 0; label < head.classes; ++label) {
    best.See(head.NanIfInvalid(Widen(channels[label * stride]) * multiplier), label);
  }
  return best;
}

void Store(const ArgMax& found, BestClasses& best, int place) {
  best.values[place] = found.saw_nan ? NAN : found.value;
  best.labels[place] = found.index;
}

// Updates `best` with the `kRows` classes from `label` on. Memory is quicker when several rows are read at once. The
// last vector overlaps the one before it, which is harmless.
template <int kRows, class T>
HWY_INLINE void SeeRows(const Head& head, const T* row, const float* multipliers, int label, int count,
                        BestClasses& best) {
  constexpr size_t kBytesAhead = 256 * sizeof(T);
  const Floats d;
  const auto lanes = static_cast<int>(hn::Lanes(d));
  const ptrdiff_t stride = head.anchors;
  const SkippedValues skipped = head.skipped;
  const ValueRange valid = head.valid;
  for (int next = 0; next < count; next += lanes) {
    const int start = std::min(next, count - lanes);
    const auto multiplier = multipliers != nullptr ? hn::LoadU(d, multipliers + start) : hn::Set(d, 1);
    const auto channel = [&](int i) HWY_ATTR { return LoadFloats(d, row + i * stride + start); };
    auto offsets = hn::Zero(Bits());
    for (int i = 0; i < kRows; ++i) {
      Prefetch(row + i * stride + start, kBytesAhead);
      offsets = hn::Max(offsets, Offsets(skipped, channel(i), multiplier));
    }
    if (AreSkipped(skipped, offsets)) continue;
    auto values = hn::LoadU(d, &best.values[start]);
    auto labels = hn::LoadU(Labels(), &best.labels[start]);
    for (int i = 0; i < kRows; ++i) {
      SeeInLanes(d, NanIfInvalid(valid, hn::Mul(channel(i), multiplier)), hn::Set(Labels(), label + i), values, labels);
    }
    hn::StoreU(values, d, &best.values[start]);
    hn::StoreU(labels, Labels(), &best.labels[start]);
  }
}

template <class T>
void FindWithChannelsFirst(const Head& head, Anchor first, int count, BestClasses& best) {
  constexpr int kRows = 8;
  const int stride = head.anchors;
  const T* rows = head.values.As<T>() + head.Position(first, 0);
  std::array<float, kAnchorsPerPass> storage;
  const float* multipliers = head.has_objectness() ? storage.data() : nullptr;
  for (int i = 0; i < count && multipliers != nullptr; ++i) storage[i] = head.Multiplier(Widen(rows[i - stride]));
  if (count < static_cast<int>(hn::Lanes(Floats()))) {
    for (int i = 0; i < count; ++i) {
      Store(FindBestClass(head, rows + i, multipliers != nullptr ? multipliers[i] : 1), best, i);
    }
    return;
  }
  std::fill_n(best.values.begin(), count, -INFINITY);
  std::fill_n(best.labels.begin(), count, 0);
  int label = 0;
  for (; label + kRows <= head.classes; label += kRows) {
    SeeRows<kRows>(head, rows + label * stride, multipliers, label, count, best);
  }
  for (; label < head.classes; ++label) SeeRows<1>(head, rows + label * stride, multipliers, label, count, best);
}

template <class T>
void FindWithChannelsLast(const Head& head, Anchor first, int count, BestClasses& best) {
  const Floats d;
  const auto lanes = static_cast<int>(hn::Lanes(d));
  const SkippedValues skipped = head.skipped;
  const ValueRange valid = head.valid;
  const int classes = head.classes;
  const int channels = head.channels;
  const bool has_objectness = head.has_objectness();
  const bool multiplies = has_objectness && !head.has_logits();
  const T* row = head.values.As<T>() + head.Position(first, 0);
  std::fill_n(best.values.begin(), count, -INFINITY);
  for (int i = 0; i < count; ++i, row += channels) {
    const float objectness = has_objectness ? Widen(row[-1]) : 1;
    if (classes >= lanes && valid.Contains(objectness)) {
      const auto multiplier = hn::Set(d, multiplies ? objectness : 1);
      auto offsets = Offsets(skipped, LoadFloats(d, row + classes - lanes), multiplier);
      PrefetchAhead(row + classes - lanes);
      for (int start = 0; start < classes - lanes; start += lanes) {
        PrefetchAhead(row + start);
        offsets = hn::Max(offsets, Offsets(skipped, LoadFloats(d, row + start), multiplier));
      }
      if (AreSkipped(skipped, offsets)) continue;
    }
    Store(FindBestClass(head, row, head.Multiplier(objectness)), best, i);
  }
}

void FindBestClasses(const Head& head, Anchor first, int count, BestClasses& best) {
  VisitFloatType(head.values.dtype, [&]<class T>(T) {
    (head.channels_last ? FindWithChannelsLast<T> : FindWithChannelsFirst<T>)(head, first, count, best);
  });
}

ArgMax FindBestLogit(const Head& head, Anchor anchor) {
  return VisitFloatType(head.values.dtype, [&]<class T>(T) {
    return FindBestClass(head, head.values.As<T>() + head.Position(anchor, 0), 1);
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

HWY_EXPORT(FindBestClasses);
HWY_EXPORT(FindBestLogit);
HWY_EXPORT(SumSoftmaxTerms);

void FindBestClasses(const Head& head, Anchor first, int count, BestClasses& best) {
  HWY_DYNAMIC_DISPATCH(FindBestClasses)(head, first, count, best);
}

ArgMax FindBestLogit(const Head& head, Anchor anchor) { return HWY_DYNAMIC_DISPATCH(FindBestLogit)(head, anchor); }

uint64_t SumSoftmaxTerms(const Head& head, Anchor anchor, float highest) {
  return HWY_DYNAMIC_DISPATCH(SumSoftmaxTerms)(head, anchor, highest);
}

}  // namespace aftermath::detection
#endif
