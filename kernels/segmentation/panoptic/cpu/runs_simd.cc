#include "kernels/segmentation/panoptic/cpu/runs_simd.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/segmentation/panoptic/cpu/runs_simd.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/primitives/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aftermath::panoptic::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;
using aftermath::HWY_NAMESPACE::BitsOf;
using aftermath::HWY_NAMESPACE::kCacheLineBytes;
using aftermath::HWY_NAMESPACE::Prefetch;
using aftermath::HWY_NAMESPACE::PrefetchAhead;

// A word is the pixels whose run-start bits share one uint64_t.
constexpr uint32_t kWordPixels = 64;
constexpr uint32_t kChunkWords = kChunkPixels / kWordPixels;
constexpr uint32_t kLabelPadding = 8;
constexpr int kListedAtOnce = 4;
static_assert(kWordPixels % kListedAtOnce == 0, "junk stays within the room for a word's runs");

template <class T>
HWY_INLINE void PrefetchWordAhead(const T* pixels) {
  for (size_t i = 0; i < kWordPixels; i += kCacheLineBytes / sizeof(T)) PrefetchAhead(pixels + i);
}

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

// A bit for each pixel of a word that differs from the one before it in the chunk.
template <class T>
HWY_INLINE uint64_t ChangesIn(const T* pixels, uint32_t count, uint32_t word) {
  const uint32_t first = word * kWordPixels;
  if (first + kWordPixels <= count && count > kWordPixels) {
    return word == 0 ? Differences(pixels) << 1 : Differences(pixels + first - 1);
  }
  uint64_t changes = 0;
  for (uint32_t i = Max(first, 1U); i < count; ++i) changes |= uint64_t{pixels[i] != pixels[i - 1]} << (i - first);
  return changes;
}

// Marks where the class changes. Returns a bit for each word that may hold things, and prefetches those words' instance
// ids, which are too scattered for the hardware prefetcher.
template <class T>
uint64_t MarkClassChanges(const Merge& merge, uint32_t first, uint32_t count, uint64_t* starts) {
  const T* labels = merge.semantic.As<T>() + first;
  const size_t word_bytes = size_t{kWordPixels} * SizeOf(merge.instance.dtype);
  const std::byte* ids = merge.instance.As<std::byte>() + first / kWordPixels * word_bytes;
  uint64_t words_with_things = 0;
  for (uint32_t word = 0; word < CeilDiv(count, kWordPixels); ++word) {
    const T* own = labels + word * kWordPixels;
    PrefetchWordAhead(own);
    starts[word] = ChangesIn(labels, count, word);
    const bool has_things = (starts[word] >> 1 | merge.things.Bit(Saturated(*own))) != 0;
    words_with_things |= uint64_t{has_things} << word;
    // Other words prefetch the first again, which saves a branch.
    const size_t offset = has_things ? word * word_bytes : 0;
    for (size_t i = 0; i < word_bytes; i += kCacheLineBytes) Prefetch(ids, offset + i);
  }
  return words_with_things;
}

template <class T>
void MarkInstanceChanges(const T* ids, uint32_t count, uint64_t words, uint64_t* starts) {
  for (; words != 0; words &= words - 1) starts[LowestBit(words)] |= ChangesIn(ids, count, LowestBit(words));
}

void MarkRunStarts(const Merge& merge, uint32_t first, uint32_t count, uint64_t* starts) {
  std::fill_n(starts, kChunkWords, 0);
  const uint64_t words_with_things = VisitIntegerType(
      merge.semantic.dtype, [&]<class T>(T) { return MarkClassChanges<T>(merge, first, count, starts); });
  VisitIntegerType(merge.instance.dtype, [&]<class T>(T) {
    MarkInstanceChanges(merge.instance.As<T>() + first, count, words_with_things, starts);
  });

  starts[0] |= 1;
  const uint32_t period = merge.run_period();
  for (uint32_t i = RoundUp(first, period) - first; i < count; i += period) {
    starts[i / kWordPixels] |= uint64_t{1} << (i % kWordPixels);
  }
}

// Lists the offsets of the set bits, and returns their number. It writes them four at a time, with junk after the last,
// because no branch predicts how many a word has.
uint32_t ListStarts(const uint64_t* starts, uint16_t* offsets) {
  uint64_t used_words = 0;
  for (uint32_t word = 0; word < kChunkWords; ++word) used_words |= uint64_t{starts[word] != 0} << word;
  uint32_t count = 0;
  for (; used_words != 0; used_words &= used_words - 1) {
    const uint32_t word = std::countr_zero(used_words);
    uint16_t* next = offsets + count;
    count += std::popcount(starts[word]);
    if (starts[word] == ~uint64_t{0}) {
      std::iota(next, next + kWordPixels, static_cast<uint16_t>(word * kWordPixels));
      continue;
    }
    for (uint64_t bits = starts[word]; bits != 0;) {
      for (int i = 0; i < kListedAtOnce; ++i, bits &= bits - 1) {
        *next++ = static_cast<uint16_t>(word * kWordPixels + std::countr_zero(bits));
      }
    }
  }
  return count;
}

void Gather(const AnyArray& map, uint32_t first, const Runs& runs, uint32_t* values) {
  VisitLabels(map, [&, count = runs.count](const auto* pixels) {
    pixels += first;
    for (size_t i = 0; i < count; ++i) values[i] = Saturated(pixels[runs.offsets[i]]);
  });
}

[[gnu::flatten]] void FindRuns(const Merge& merge, uint32_t first, uint32_t count, Runs& runs) {
  uint64_t* starts = merge.run_starts + first / kWordPixels;
  MarkRunStarts(merge, first, count, starts);
  runs.count = ListStarts(starts, runs.offsets.data());
  runs.offsets[runs.count] = static_cast<uint16_t>(count);
  std::array<uint32_t, kChunkPixels> labels;
  std::array<uint32_t, kChunkPixels> ids;
  Gather(merge.semantic, first, runs, labels.data());
  Gather(merge.instance, first, runs, ids.data());

  // With the labels masked to their ranges, KeyOf has no fault to branch on, and the compiler vectorises the loop. If
  // the masks changed anything, a second loop uses the true values.
  uint32_t cut = 0;
  for (size_t i = 0; i < runs.count; ++i) {
    runs.keys[i] = merge.KeyOf(labels[i] & kMaxClass, ids[i] & kMaxInstance, 0);
    cut |= (labels[i] & ~kMaxClass) | (ids[i] & ~kMaxInstance);
  }
  if (cut == 0) return;
  for (uint32_t i = 0; i < runs.count; ++i) runs.keys[i] = merge.KeyOf(labels[i], ids[i], first + runs.offsets[i]);
}

[[gnu::flatten]] void FindHomeSlots(const Tables& shared, uint32_t image, std::span<const PairKey> keys,
                                    uint32_t* homes) {
  const Tables tables = shared;  // A copy stays in registers.
  for (const PairKey key : keys) *homes++ = static_cast<uint32_t>(tables.HomeSlot(image, key) - tables.pairs);
}

// Writes each pixel its run's label. A vector of pixels is a shuffle of the labels from its first run on, looked up by
// its run-start bits. The only branch on the data skips words in which no run starts.
void ExpandRuns(const uint64_t* starts, const int32_t* labels, uint32_t count, int32_t* pixels) {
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
    PrefetchWordAhead(pixels + first);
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

void FillRuns(const Merge& merge, uint32_t first, uint32_t count) {
  const uint64_t* starts = merge.run_starts + first / kWordPixels;
  int32_t* pixels = merge.panoptic + first;
  size_t runs = 0;
  for (uint32_t word = 0; word < kChunkWords; ++word) runs += std::popcount(starts[word]);
  std::array<int32_t, kChunkPixels + kLabelPadding> labels;
  for (size_t run = 0; run < runs; ++run) labels[run] = merge.labels[static_cast<uint32_t>(pixels[run])];
  std::fill_n(&labels[runs], kLabelPadding, 0);
  ExpandRuns(starts, labels.data(), count, pixels);
}

}  // namespace aftermath::panoptic::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aftermath::panoptic {

HWY_EXPORT(FindRuns);
HWY_EXPORT(FindHomeSlots);
HWY_EXPORT(FillRuns);

void FindRuns(const Merge& merge, uint32_t first, uint32_t count, Runs& runs) {
  HWY_DYNAMIC_DISPATCH(FindRuns)(merge, first, count, runs);
}

void FindHomeSlots(const Tables& tables, uint32_t image, std::span<const PairKey> keys, uint32_t* homes) {
  HWY_DYNAMIC_DISPATCH(FindHomeSlots)(tables, image, keys, homes);
}

void FillRuns(const Merge& merge, uint32_t first, uint32_t count) {
  HWY_DYNAMIC_DISPATCH(FillRuns)(merge, first, count);
}

}  // namespace aftermath::panoptic
#endif
