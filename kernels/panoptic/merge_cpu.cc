// The merge on the CPU, in the three passes that merge.h describes. Vector loops find and fill the runs. A task
// gathers its runs in a small cache, so that threads seldom meet in the tables.
#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "kernels/core/workers.h"
#include "kernels/panoptic/merge.h"
#include "kernels/panoptic/runs_simd.h"

namespace aftermath::panoptic {
namespace {

constexpr uint32_t kStretchPixels = Merge::kStretchPixels;
constexpr uint32_t kStretchWords = kStretchPixels / kWordPixels;
// Tens of microseconds of work, and few enough that a task's images differ in their low 16 bits.
constexpr uint32_t kTaskPixels = 1 << 16;

// The counts of the pairs that a task has met lately.
template <class Access>
class PairCache {
 public:
  explicit PairCache(const Tables& tables) : tables_(tables) {}

  // Returns the slot of the run's region.
  uint32_t Add(uint32_t image, PairKey key, uint32_t length, const Extent& extent) {
    const PairKey tag = key | PairKey{image} << (32 + kClassBits);
    const size_t index = tag * 0x9e3779b97f4a7c15ULL >> (64 - kIndexBits);
    Entry& entry = entries_[index];
    if (tags_[index] != tag) {
      Flush(index);
      tags_[index] = tag;
      entry = {tables_.Locate<Access>(image, key), 0, {}};
    }
    entry.area += length;
    if (tables_.extents != nullptr) entry.extent.template Include<Exclusive>(extent);
    return entry.slots.region;
  }

  void FlushAll() const {
    for (size_t index = 0; index < tags_.size(); ++index) Flush(index);
  }

 private:
  static constexpr int kIndexBits = 10;

  struct Entry {
    Slots slots;
    uint32_t area;
    Extent extent;
  };

  void Flush(size_t index) const {
    const Entry& entry = entries_[index];
    if (tags_[index] != 0) tables_.Count<Access>(entry.slots, tags_[index], entry.area, entry.extent);
  }

  const Tables& tables_;
  std::array<PairKey, 1 << kIndexBits> tags_{};
  std::array<Entry, 1 << kIndexBits> entries_;
};

void MarkRunStarts(const Merge& merge, uint32_t first, uint32_t count, uint64_t* starts) {
  const uint32_t words = CeilDiv(count, kWordPixels);
  std::fill_n(starts, kStretchWords, 0);
  starts[0] = 1;
  MarkChanges(merge.semantic, first, count, ~uint64_t{0} >> (kStretchWords - words), starts);

  uint64_t words_with_things = 0;
  for (uint32_t word = 0; word < words; ++word) {
    const uint32_t label = Saturated(merge.semantic.Integer(first + word * kWordPixels));
    words_with_things |= uint64_t{starts[word] > 1 || merge.things.Contains(label)} << word;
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

  const uint32_t image_pixels = merge.maps.image_pixels();
  uint32_t image = first / image_pixels;
  for (uint32_t run = 0; run < runs; ++run) {
    const uint32_t position = first + offsets[run];
    const uint32_t length = offsets[run + 1] - offsets[run];
    if (position == (image + 1) * image_pixels) ++image;
    const uint32_t label = Saturated(merge.semantic.Integer(position));
    const uint32_t id = Saturated(merge.instance.Integer(position));
    const Extent extent = merge.ExtentOfRun(position - image * image_pixels, length);
    merge.panoptic[first + run] =
        static_cast<int32_t>(cache.Add(image, merge.KeyOf(label, id, position), length, extent));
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
  cache.FlushAll();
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
  in_tasks(pixels, kTaskPixels, threaded && pixels > kTaskPixels ? CountRuns<Atomic> : CountRuns<Exclusive>);
  in_tasks(merge.maps.images, CeilDiv(kTaskPixels, Max(merge.tables.capacity.regions, 1U)),
           [](const Merge& merge, uint32_t begin, uint32_t end) {
             for (uint32_t image = begin; image < end; ++image) NumberRegions(merge, image);
           });
  if (merge.report->stopped()) return;
  if (merge.segments.counts != nullptr) WriteSegments(merge);
  in_tasks(pixels, kTaskPixels, PaintRuns);
}

}  // namespace aftermath::panoptic
