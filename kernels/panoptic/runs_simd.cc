#include "kernels/panoptic/runs_simd.h"

#include <array>
#include <bit>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/panoptic/runs_simd.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/core/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aftermath::panoptic::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;
using aftermath::HWY_NAMESPACE::BitsOf;
using aftermath::HWY_NAMESPACE::kCacheLineBytes;

// Bit i says whether pixels i and i + 1 differ.
template <class T>
HWY_INLINE uint64_t Differences(const T* pixels) {
  const hn::CappedTag<T, kWordPixels> d;
  uint64_t equal = 0;
  for (size_t i = 0; i < kWordPixels; i += hn::Lanes(d)) {
    equal |= BitsOf(d, hn::Eq(hn::LoadU(d, pixels + i), hn::LoadU(d, pixels + i + 1))) << i;
  }
  return ~equal;
}

template <class T>
void MarkChangesOf(const T* pixels, uint32_t count, uint64_t wanted_words, uint64_t* starts) {
  // The processor does not see scattered words coming.
  for (uint64_t words = wanted_words; words != 0; words &= words - 1) {
    const size_t first = std::countr_zero(words) * size_t{kWordPixels};
    for (size_t i = 0; i < kWordPixels; i += kCacheLineBytes / sizeof(T))
      __builtin_prefetch(pixels + Min<size_t>(first + i, count));
  }
  for (; wanted_words != 0; wanted_words &= wanted_words - 1) {
    const auto word = static_cast<uint32_t>(std::countr_zero(wanted_words));
    const uint32_t first = word * kWordPixels;
    if (first + kWordPixels > count || count == kWordPixels) {
      for (uint32_t i = Max(first, 1U); i < count; ++i)
        starts[word] |= uint64_t{pixels[i] != pixels[i - 1]} << (i - first);
      return;
    }
    starts[word] |= word == 0 ? Differences(pixels) << 1 : Differences(pixels + first - 1);
  }
}

void MarkChanges(const AnyArray& map, uint32_t first, uint32_t count, uint64_t wanted_words, uint64_t* starts) {
  VisitIntegerType(map.dtype, [&]<class T>(T) { MarkChangesOf(map.As<T>() + first, count, wanted_words, starts); });
}

// Without a branch on the data but for whole words: a vector of pixels is a shuffle of the labels from its first run
// on.
void FillRuns(const uint64_t* starts, const int32_t* labels, uint32_t count, int32_t* pixels) {
  static constexpr auto kRunsPassed = [] {
    std::array<std::array<int32_t, kLabelPadding>, 1 << (kLabelPadding - 1)> table{};
    for (uint32_t bits = 0; bits < table.size(); ++bits) {
      for (uint32_t i = 1; i < kLabelPadding; ++i) table[bits][i] = table[bits][i - 1] + (bits >> (i - 1) & 1 ? 1 : 0);
    }
    return table;
  }();
  const hn::CappedTag<int32_t, kLabelPadding> d;
  const size_t lanes = hn::Lanes(d);
  ptrdiff_t run = -1;
  size_t first = 0;
  for (; first + kWordPixels <= count; first += kWordPixels) {
    uint64_t bits = starts[first / kWordPixels];
    if (bits == 0) {
      const auto label = hn::Set(d, labels[run]);
      for (size_t i = 0; i < kWordPixels; i += lanes) hn::StoreU(label, d, pixels + first + i);
      continue;
    }
    for (size_t i = 0; i < kWordPixels; i += lanes, bits >>= lanes) {
      run += static_cast<ptrdiff_t>(bits & 1);
      const auto& passed = kRunsPassed[(bits >> 1) % kRunsPassed.size()];
      hn::StoreU(hn::TableLookupLanes(hn::LoadU(d, labels + run), hn::SetTableIndices(d, passed.data())), d,
                 pixels + first + i);
      run += passed[lanes - 1];
    }
  }
  for (size_t i = first; i < count; ++i) {
    run += static_cast<ptrdiff_t>(starts[i / kWordPixels] >> (i % kWordPixels) & 1);
    pixels[i] = labels[run];
  }
}

}  // namespace aftermath::panoptic::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aftermath::panoptic {

HWY_EXPORT(MarkChanges);
HWY_EXPORT(FillRuns);

void MarkChanges(const AnyArray& map, uint32_t first, uint32_t count, uint64_t wanted_words, uint64_t* starts) {
  HWY_DYNAMIC_DISPATCH(MarkChanges)(map, first, count, wanted_words, starts);
}

void FillRuns(const uint64_t* starts, const int32_t* labels, uint32_t count, int32_t* pixels) {
  HWY_DYNAMIC_DISPATCH(FillRuns)(starts, labels, count, pixels);
}

}  // namespace aftermath::panoptic
#endif
