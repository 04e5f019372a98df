#include "kernels/panoptic/runs_simd.h"

#include <bit>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/panoptic/runs_simd.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace aftermath::panoptic::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Bit i says whether pixels i and i + 1 differ.
template <class T>
HWY_INLINE uint64_t Differences(const T* pixels) {
  const hn::CappedTag<T, kWordPixels> d;
  uint64_t equal = 0;
  for (size_t i = 0; i < kWordPixels; i += hn::Lanes(d)) {
    uint64_t bits = 0;
    hn::StoreMaskBits(d, hn::Eq(hn::LoadU(d, pixels + i), hn::LoadU(d, pixels + i + 1)),
                      reinterpret_cast<uint8_t*>(&bits));
    equal |= bits << i;
  }
  return ~equal;
}

template <class T>
void MarkChangesOf(const T* pixels, uint32_t count, uint64_t wanted_words, uint64_t* starts) {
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

void FillRuns(const uint64_t* starts, const int32_t* labels, uint32_t count, int32_t* pixels) {
  const hn::CappedTag<int32_t, kWordPixels> d;
  const auto lanes = static_cast<uint32_t>(hn::Lanes(d));
  const uint64_t lane_bits = ~uint64_t{0} >> (kWordPixels - lanes);
  int run = -1;
  uint32_t first = 0;
  const auto fill_one_by_one = [&](uint32_t end) {
    for (uint32_t i = first; i < end; ++i) {
      run += static_cast<int>(starts[i / kWordPixels] >> (i % kWordPixels) & 1);
      pixels[i] = labels[run];
    }
  };
  for (; first + lanes <= count; first += lanes) {
    if ((starts[first / kWordPixels] >> (first % kWordPixels) & lane_bits) == 0) {
      hn::StoreU(hn::Set(d, labels[run]), d, pixels + first);
    } else {
      fill_one_by_one(first + lanes);
    }
  }
  fill_one_by_one(count);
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
