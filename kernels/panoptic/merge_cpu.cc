// The merge on the CPU, in the three passes that merge.h describes. Vector loops find and fill the runs. A task
// gathers its runs in a small cache, so that threads seldom meet in the tables.
#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <span>

#include "kernels/core/workers.h"
#include "kernels/panoptic/merge.h"
#include "kernels/panoptic/runs_simd.h"

namespace aftermath::panoptic {
namespace {

constexpr uint32_t kStretchPixels = Merge::kStretchPixels;
constexpr uint32_t kStretchWords = kStretchPixels / kWordPixels;
// Tens of microseconds of work, and few enough that a task's images differ in their low 16 bits.
constexpr uint32_t kTaskPixels = 1 << 16;

// Noise fills tables larger than the caches.
constexpr uint32_t kPrefetchedRuns = 12;

struct Run {
  PairKey key;
  uint32_t image;
  uint16_t length;
  uint16_t index;  // In its stretch.

  [[nodiscard]] PairKey tag() const { return key | PairKey{image} << kPairKeyBits; }
};

// The counts of the first pairs that a task meets. Others go straight to the tables: then there are many, each rare.
template <class Access>
class PairCache {
 public:
  explicit PairCache(const Tables& tables) : tables_(tables) {}

  // Adds a run if its pair is here, and gives its region's slot. Takes no branch on that, which noise would defeat.
  bool TryAdd(const Run& run, int32_t& region) {
    Entry& entry = entries_[IndexOf(run.tag())];
    const bool found = entry.tag == run.tag();
    entry.area += run.length & -static_cast<uint32_t>(found);
    region = static_cast<int32_t>(entry.region);
    return found;
  }

  // Returns the slot of the run's region.
  uint32_t Add(const Run& run, const Extent& extent) {
    const size_t index = IndexOf(run.tag());
    Entry& entry = entries_[index];
    Rest& rest = rests_[index];
    if (entry.tag != run.tag()) {
      const Slots slots = tables_.Locate<Access>(run.image, run.key);
      if (entry.tag != 0) {
        tables_.Count<Access>(slots, run.key, run.length, extent);
        return slots.region;
      }
      entry = {run.tag(), 0, slots.region};
      rest = {{}, slots.pair};
      used_[used_count_++] = static_cast<uint16_t>(index);
    }
    entry.area += run.length;
    rest.extent.template Include<Exclusive>(extent);
    return entry.region;
  }

  void Flush() const {
    for (const uint16_t index : std::span(used_.data(), used_count_)) {
      const Entry& entry = entries_[index];
      tables_.Count<Access>({entry.region, rests_[index].pair}, entry.tag, entry.area, rests_[index].extent);
    }
  }

 private:
  static constexpr int kIndexBits = 11;

  struct Entry {
    PairKey tag;
    uint32_t area;
    uint32_t region;
  };
  struct Rest {
    Extent extent;
    uint32_t pair;
  };

  static size_t IndexOf(PairKey tag) { return (tag + (tag >> 21)) * 0x9e3779b97f4a7c15ULL >> (64 - kIndexBits); }

  const Tables& tables_;
  std::array<Entry, 1 << kIndexBits> entries_{};
  std::array<Rest, 1 << kIndexBits> rests_;
  std::array<uint16_t, 1 << kIndexBits> used_;
  size_t used_count_ = 0;
};

void MarkRunStarts(const Merge& merge, uint32_t first, uint32_t count, uint64_t* starts) {
  const uint32_t words = CeilDiv(count, kWordPixels);
  std::fill_n(starts, kStretchWords, 0);
  starts[0] = 1;
  MarkChanges(merge.semantic, first, count, ~uint64_t{0} >> (kStretchWords - words), starts);

  uint64_t words_with_things = 0;
  for (uint32_t word = 0; word < words; ++word) {
    const uint32_t label = Saturated(merge.semantic.Integer(first + word * kWordPixels));
    words_with_things |= uint64_t{starts[word] > 1 || merge.things.Bit(label) != 0} << word;
  }
  MarkChanges(merge.instance, first, count, words_with_things, starts);

  const uint32_t period = merge.run_period();
  for (uint32_t i = RoundUp(first, period) - first; i < count; i += period) {
    starts[i / kWordPixels] |= uint64_t{1} << (i % kWordPixels);
  }
}

template <class Access>
void CountStretch(const Merge& merge, uint32_t first, uint32_t count, PairCache<Access>& cache) {
  uint64_t* starts = merge.run_starts + first / kWordPixels;
  MarkRunStarts(merge, first, count, starts);

  std::array<uint16_t, kStretchPixels + 1> offsets;
  uint32_t runs = 0;
  for (uint32_t word = 0; word < kStretchWords; ++word) {
    for (uint64_t bits = starts[word]; bits != 0; bits &= bits - 1) {
      offsets[runs++] = static_cast<uint16_t>(word * kWordPixels + std::countr_zero(bits));
    }
  }
  offsets[runs] = static_cast<uint16_t>(count);

  const auto gather = [&](const AnyArray& map) {
    std::array<uint32_t, kStretchPixels> values;
    VisitLabels(map, [&](const auto* pixels) {
      for (uint32_t index = 0; index < runs; ++index) values[index] = Saturated(pixels[first + offsets[index]]);
    });
    return values;
  };
  const auto labels = gather(merge.semantic);
  const auto ids = gather(merge.instance);

  const uint32_t image_pixels = merge.maps.image_pixels();
  const bool with_extents = merge.tables.extents != nullptr;
  int32_t* regions = merge.panoptic + first;
  std::array<Run, kStretchPixels> pending;
  uint32_t pending_count = 0;
  for (uint32_t index = 0, image = first / image_pixels; index < runs; ++index) {
    const uint32_t position = first + offsets[index];
    if (position == (image + 1) * image_pixels) ++image;
    const Run run{merge.KeyOf(labels[index], ids[index], position), image,
                  static_cast<uint16_t>(offsets[index + 1] - offsets[index]), static_cast<uint16_t>(index)};
    pending[pending_count] = run;
    pending_count += static_cast<uint32_t>(with_extents || !cache.TryAdd(run, regions[index]));
  }
  for (uint32_t i = 0; i < pending_count; ++i) {
    const Run& run = pending[i];
    const Run& later = pending[Min(i + kPrefetchedRuns, pending_count - 1)];
    __builtin_prefetch(merge.tables.Home(later.image, later.key));
    const Extent extent = merge.ExtentOfRun(first + offsets[run.index] - run.image * image_pixels, run.length);
    regions[run.index] = static_cast<int32_t>(cache.Add(run, extent));
  }
}

// Whether the request will start over with larger tables for this image's sake.
template <class Access>
bool Outgrown(const Merge& merge, uint32_t image) {
  const Census& capacity = merge.tables.capacity;
  Census& count = merge.tables.census[image];
  return (Access::Load(count.regions) > capacity.regions && capacity.regions < merge.most.regions) ||
         (Access::Load(count.pairs) > capacity.pairs && capacity.pairs < merge.most.pairs);
}

template <class Access>
void CountRuns(const Merge& merge, uint32_t begin, uint32_t end) {
  PairCache<Access> cache(merge.tables);
  for (uint32_t first = begin; first < end; first += kStretchPixels) {
    if (Outgrown<Access>(merge, first / merge.maps.image_pixels())) return;
    CountStretch(merge, first, Min(kStretchPixels, end - first), cache);
  }
  cache.Flush();
}

void NumberRegions(const Merge& merge, uint32_t image) {
  const Tables& tables = merge.tables;
  if (!merge.CheckFits(image, tables.census[image])) return;
  const uint32_t count = tables.census[image].regions;
  const uint32_t* roster = tables.roster + size_t{image} * tables.capacity.regions;
  PairKey* keys = merge.sort_keys + size_t{image} * tables.capacity.regions;
  for (uint32_t i = 0; i < count; ++i) keys[i] = merge.SortKey(tables.regions[roster[i]]);
  std::sort(keys, keys + count);
  for (uint32_t i = 0; i < count; ++i) {
    const PairKey key = merge.SortKey(tables.regions[roster[i]]);
    merge.Label(image, roster[i], key, CountBelow(keys, count, key), CountBelow(keys, count, ClassStart(key)));
  }
  if (merge.segments.counts != nullptr) {
    merge.segments.counts[image] = static_cast<int32_t>(CountBelow(keys, count, kVoidKey));
  }
}

void PaintRuns(const Merge& merge, uint32_t begin, uint32_t end) {
  std::array<int32_t, kStretchPixels + kLabelPadding> labels{};
  for (uint32_t first = begin; first < end; first += kStretchPixels) {
    const uint64_t* starts = merge.run_starts + first / kWordPixels;
    uint32_t runs = 0;
    for (uint32_t word = 0; word < kStretchWords; ++word) runs += starts[word] == 0 ? 0 : std::popcount(starts[word]);
    for (uint32_t run = 0; run < runs; ++run)
      labels[run] = merge.labels[static_cast<uint32_t>(merge.panoptic[first + run])];
    FillRuns(starts, labels.data(), Min(kStretchPixels, end - first), merge.panoptic + first);
  }
}

void WriteSegments(const Merge& merge) {
  int64_t rows = 0;
  for (uint32_t image = 0; image < merge.maps.images; ++image) {
    for (int32_t index = 0; index < merge.segments.counts[image]; ++index) merge.WriteSegment(image, index, rows++);
  }
  merge.report->SetRows(0, rows);
}

}  // namespace

void MergeOnCpu(const Merge& merge, bool threaded, const CpuContext& context) {
  const auto in_tasks = [&](uint32_t count, uint32_t per_task, const auto& work) {
    context.ForEach(CeilDiv(count, per_task), [&](int64_t task, int /*thread*/) {
      const auto begin = static_cast<uint32_t>(task) * per_task;
      work(merge, begin, Min(begin + per_task, count));
    });
  };
  const uint32_t pixels = merge.maps.pixels();
  std::memset(merge.tables.census, 0, merge.tables.zeroed_bytes);
  in_tasks(pixels, kTaskPixels, threaded && pixels > kTaskPixels ? CountRuns<Frugal> : CountRuns<Exclusive>);
  in_tasks(merge.maps.images, CeilDiv(kTaskPixels, Max(merge.tables.capacity.regions, 1U)),
           [](const Merge& merge, uint32_t begin, uint32_t end) {
             for (uint32_t image = begin; image < end; ++image) NumberRegions(merge, image);
           });
  if (merge.report->stopped()) return;
  if (merge.segments.counts != nullptr) WriteSegments(merge);
  in_tasks(pixels, kTaskPixels, PaintRuns);
}

}  // namespace aftermath::panoptic
