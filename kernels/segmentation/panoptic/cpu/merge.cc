// The merge on the CPU, in the three passes that merge.h describes. Vector loops find and fill the runs. A task
// gathers its runs in a small cache, so that threads seldom meet in the tables.
#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "kernels/core/cpu_context.h"
#include "kernels/segmentation/panoptic/cpu/runs_simd.h"
#include "kernels/segmentation/panoptic/merge.h"

namespace aftermath::panoptic {
namespace {

// Tens of microseconds of work. It also keeps a task within 2^16 images, whose low bits Run::tag has room for.
constexpr uint32_t kTaskPixels = 1 << 16;

// Noisy maps fill tables that are larger than the caches, so slots are prefetched this many runs ahead.
constexpr size_t kPrefetchedRuns = 16;

struct Run {
  PairKey key;
  uint32_t image;
  uint32_t length;

  [[nodiscard]] PairKey tag() const { return key | PairKey{image} << kPairKeyBits; }
};

// A direct-mapped cache of the counts of the first pairs that a task meets. A pair whose entry is taken goes straight
// to the shared tables. That happens when there are many pairs, and then each is rare, so threads seldom contend.
template <class Access>
class PairCache {
 public:
  explicit PairCache(const Tables& tables) : tables_(tables) {}

  // If the run's pair is cached, adds the run, sets `region` to its region's slot and returns true. There is no branch,
  // which noisy maps would mispredict.
  bool TryAdd(const Run& run, int32_t& region) {
    Entry& entry = entries_[IndexOf(run.tag())];
    const bool found = entry.tag == run.tag();
    entry.area += run.length & -static_cast<uint32_t>(found);
    region = static_cast<int32_t>(entry.region);
    return found;
  }

  // Returns the slot of the run's region. The search for its pair starts at slot `home`.
  uint32_t Add(const Run& run, const BoundingBox& box, uint32_t home) {
    const size_t index = IndexOf(run.tag());
    Entry& entry = entries_[index];
    Rest& rest = rests_[index];
    if (entry.tag != run.tag()) {
      const Slots slots = Locate(run, home);
      if (entry.tag != 0) {
        tables_.Count<Access>(slots, run.key, run.length, box);
        return slots.region;
      }
      entry = {run.tag(), 0, slots.region};
      rest = {{}, slots.pair};
      used_[used_count_++] = static_cast<uint16_t>(index);
    }
    entry.area += run.length;
    rest.box.template Include<NonAtomic>(box);
    return entry.region;
  }

  void Flush() const {
    for (const uint16_t index : std::span(used_.data(), used_count_)) {
      const Entry& entry = entries_[index];
      tables_.Count<Access>({entry.region, rests_[index].pair}, entry.tag, entry.area, rests_[index].box);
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
    BoundingBox box;
    uint32_t pair;
  };

  static size_t IndexOf(PairKey tag) { return (tag + (tag >> 21)) * 0x9e3779b97f4a7c15ULL >> (64 - kIndexBits); }

  // Tables::Locate with a shortcut: most pairs exist already, and lie in the first slot that is probed.
  Slots Locate(const Run& run, uint32_t home) {
    const uint32_t table = run.image * tables_.slots.regions;
    const uint32_t region_key = tables_.RegionKey(run.key, home);
    uint32_t& guess = region_guesses_[region_key % region_guesses_.size()];
    if (Access::Load(tables_.pairs[home].key) == run.key &&
        Access::Load(tables_.regions[table + guess].key) == region_key) {
      return {table + guess, home};
    }
    const Slots slots = tables_.Locate<Access>(run.image, run.key);
    guess = slots.region - table;
    return slots;
  }

  const Tables& tables_;
  // By a hash of its key, the slot in which a region was last found within its image's table.
  std::array<uint32_t, 1 << kIndexBits> region_guesses_{};
  std::array<Entry, 1 << kIndexBits> entries_{};
  std::array<Rest, 1 << kIndexBits> rests_;
  std::array<uint16_t, 1 << kIndexBits> used_;
  size_t used_count_ = 0;
};

// Counts a chunk's runs from number `begin` to the end of their image, and returns the number of the next run. Runs
// that the cache lacks are set aside, so that their slots can be prefetched.
template <class Access>
uint32_t CountInImage(const Merge& merge, uint32_t first, const Runs& runs, uint32_t begin, uint32_t image,
                      PairCache<Access>& cache) {
  const auto run_at = [&](uint32_t index) {
    return Run{runs.keys[index], image, static_cast<uint32_t>(runs.offsets[index + 1] - runs.offsets[index])};
  };
  const bool with_boxes = merge.tables.boxes != nullptr;
  int32_t* regions = merge.panoptic + first;
  std::array<uint16_t, kChunkPixels> pending;
  size_t pending_count = 0;
  const uint32_t origin = first - image * merge.maps.image_pixels();  // Wraps round if the image starts later.
  const auto end_offset = Min<uint32_t>(merge.maps.image_pixels() - origin, runs.offsets[runs.count]);
  uint32_t end = begin;
  for (; runs.offsets[end] < end_offset; ++end) {
    pending[pending_count] = static_cast<uint16_t>(end);
    pending_count += static_cast<size_t>(with_boxes || !cache.TryAdd(run_at(end), regions[end]));
  }
  if (pending_count == 0) return end;

  std::array<uint32_t, kChunkPixels> homes;
  FindHomeSlots(merge.tables, image, std::span(runs.keys).subspan(begin, end - begin), &homes[begin]);
  for (size_t i = 0; i < pending_count; ++i) {
    __builtin_prefetch(merge.tables.pairs + homes[pending[Min(i + kPrefetchedRuns, pending_count - 1)]]);
    const uint32_t index = pending[i];
    const Run run = run_at(index);
    const BoundingBox box = merge.BoxOfRun(origin + runs.offsets[index], run.length);
    regions[index] = static_cast<int32_t>(cache.Add(run, box, homes[index]));
  }
  return end;
}

template <class Access>
void CountChunk(const Merge& merge, uint32_t first, uint32_t count, PairCache<Access>& cache) {
  Runs runs;
  FindRuns(merge, first, count, runs);
  for (uint32_t next = 0, image = first / merge.maps.image_pixels(); next < runs.count; ++image) {
    next = CountInImage(merge, first, runs, next, image, cache);
  }
}

// Whether the request will start over with larger tables for this image's sake.
template <class Access>
bool NeedsLargerTables(const Merge& merge, uint32_t image) {
  const EntryCounts& capacity = merge.tables.capacity;
  EntryCounts& count = merge.tables.entry_counts[image];
  return (Access::Load(count.regions) > capacity.regions && capacity.regions < merge.max_entries.regions) ||
         (Access::Load(count.pairs) > capacity.pairs && capacity.pairs < merge.max_entries.pairs);
}

template <class Access>
void CountRuns(const Merge& merge, uint32_t begin, uint32_t end) {
  PairCache<Access> cache(merge.tables);
  for (uint32_t first = begin; first < end; first += kChunkPixels) {
    if (NeedsLargerTables<Access>(merge, first / merge.maps.image_pixels())) return;
    CountChunk(merge, first, Min(kChunkPixels, end - first), cache);
  }
  cache.Flush();
}

void NumberRegions(const Merge& merge, uint32_t image) {
  const Tables& tables = merge.tables;
  if (!merge.CheckFits(image, tables.entry_counts[image])) return;
  const uint32_t count = tables.entry_counts[image].regions;
  const uint32_t* used_slots = tables.used_slots + size_t{image} * tables.capacity.regions;
  PairKey* keys = merge.sort_keys + size_t{image} * tables.capacity.regions;
  for (uint32_t i = 0; i < count; ++i) keys[i] = merge.SortKey(tables.regions[used_slots[i]]);
  std::sort(keys, keys + count);
  for (uint32_t i = 0; i < count; ++i) {
    const PairKey key = merge.SortKey(tables.regions[used_slots[i]]);
    merge.Label(image, used_slots[i], key, CountBelow(keys, count, key), CountBelow(keys, count, ClassStart(key)));
  }
  if (merge.segments.counts != nullptr) {
    merge.segments.counts[image] = static_cast<int32_t>(CountBelow(keys, count, kVoidKey));
  }
}

void PaintRuns(const Merge& merge, uint32_t begin, uint32_t end) {
  for (uint32_t first = begin; first < end; first += kChunkPixels) {
    FillRuns(merge, first, Min(kChunkPixels, end - first));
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
  std::memset(merge.tables.entry_counts, 0, merge.tables.zeroed_bytes);
  in_tasks(pixels, kTaskPixels, threaded && pixels > kTaskPixels ? CountRuns<ReadFirstAtomic> : CountRuns<NonAtomic>);
  in_tasks(merge.maps.images, CeilDiv(kTaskPixels, Max(merge.tables.capacity.regions, 1U)),
           [](const Merge& merge, uint32_t begin, uint32_t end) {
             for (uint32_t image = begin; image < end; ++image) NumberRegions(merge, image);
           });
  merge.CheckVoidLabel();
  if (merge.report->stopped()) return;
  if (merge.segments.counts != nullptr) WriteSegments(merge);
  in_tasks(pixels, kTaskPixels, PaintRuns);
}

}  // namespace aftermath::panoptic
