// The quick route: a leader selects and sorts only as many of an image's candidates as it turns out to need.
#pragma once

#include "kernels/detection/suppression/gpu/greedy.cuh"

namespace aftermath::detection {

// Keys break ties by the index as sent, which is right only while the anchors' own indices ascend.
inline __device__ __noinline__ bool AnchorsAscend(const BoxSource& source, int image) {
  bool descends = false;
#pragma unroll 1
  for (int i = static_cast<int>(threadIdx.x) + 1; i < source.boxes_per_image; i += kChunk) {
    descends |= static_cast<uint64_t>(source.OriginalIndex({image, 0, i - 1})) >
                static_cast<uint64_t>(source.OriginalIndex({image, 0, i}));
  }
  return !AnyThread(descends);
}

// An image's candidates, and the key that this thread would speak for if they are few.
struct CandidateList {
  int count;
  Key key;
  bool small_image;
};

__device__ __forceinline__ CandidateList ReadList(const Task& task, const LazySortLimits& limits, int image) {
  CandidateList listed{task.candidate_counts[image], 0, false};
  if (listed.count > min(limits.small_image, task.candidates.partition.Size(image))) return listed;
  const bool present = static_cast<int>(threadIdx.x) < listed.count;
  if (present) listed.key = task.candidates.Of(image)[threadIdx.x];
  // Keys order ties wrongly unless the anchors ascend and the labels fit.
  const BoxSource& source = task.source;
  listed.small_image =
      (!source.anchors || AnchorsAscend(source, image)) &&
      (!source.labels || !AnyThread(present && source.Unpack(image, listed.key).label >= limits.classes));
  return listed;
}

// Whether the blockers would outgrow the quick route if they went on as so far. The sooner it is left, the less is
// lost.
template <class Box>
__device__ bool IsOnCourseToOverflow(const Rules& rules, const LazySortLimits& limits, const Greedy<Box, false>& greedy,
                                     int count) {
  return rules.max_kept > limits.suppressors &&
         int64_t{greedy.suppressor_count()} * count > int64_t{limits.suppressors} * greedy.progress().consumed;
}

// False if the image needs the sorted route.
template <class Box>
__device__ bool TryLazySort(const Task& task, const GpuScratch& scratch, Shared<Box>& shared, int image, int count,
                            Greedy<Box, false>& greedy) {
  const LazySortLimits& limits = scratch.lazy;
  if (count > limits.candidates || (task.source.anchors && !AnchorsAscend(task.source, image))) return false;
#pragma unroll 1
  for (int i = static_cast<int>(threadIdx.x); i < limits.counted_classes; i += kChunk) greedy.class_counts()[i] = {};

  __shared__ Key lowest_selected;
  for (int next = 0, selected = 0; !greedy.Finished(count);) {
    const int consumed = greedy.progress().consumed;
    if (next == selected) {
      selected =
          SelectBelow(scratch.variants, task.candidates.Of(image), count, next == 0 ? kNoCeiling : lowest_selected,
                      count - consumed, limits.selected, shared.selected, shared.bucket_ends);
      if (threadIdx.x == 0) lowest_selected = shared.selected.keys[selected - 1];
      next = 0;
    }
    const int size = greedy.NextSize(selected - next);
    ChunkEntry entry{};
    if (static_cast<int>(threadIdx.x) < size) {
      entry.key = shared.selected.keys[next + threadIdx.x];
      entry.candidate = task.source.Unpack(image, entry.key);
      entry.class_slot = entry.candidate.label;
    }
    if (consumed + size > limits.consumed || AnyThread(entry.class_slot >= limits.classes)) return false;
    greedy.Step(entry, size);
    if (greedy.suppressor_count() > limits.suppressors || IsOnCourseToOverflow(task.rules, limits, greedy, count))
      return false;
    next += size;
  }
  return true;
}

inline __device__ __noinline__ void RequestFullSort(const Task& task) {
  int64_t total = 0;
#pragma unroll 1
  for (int i = static_cast<int>(threadIdx.x); i < task.images; i += kChunk) total += task.candidate_counts[i];
  total = BlockSum<kChunk>(total);
  // Another image may have reported a later kind of fault, which this one could still outrank.
  const bool settled = task.report->failed() && task.report->fault().kind < static_cast<int>(FaultKind::kTooMuchWork);
  if (threadIdx.x == 0 && !settled) task.report->RequestCapacity(Capacity::kSortedCandidates, total);
}

// Returns how many it kept. `outgrown` is set if the image needs the sorted route.
template <class Box>
__device__ int SuppressWithLazySort(const Task& task, const GpuScratch& scratch, Shared<Box>& shared,
                                    BlockGroup& block_group, int image, int count, bool& needs_full_sort) {
  if (count > task.candidates.partition.Size(image)) {
    if (threadIdx.x == 0) task.report->RequestCapacity(Capacity::kCandidatesPerImage, count);
    return 0;
  }
  Greedy<Box, false> greedy(task, scratch, shared, block_group, image);
  needs_full_sort = needs_full_sort || !TryLazySort(task, scratch, shared, image, count, greedy);
  return needs_full_sort ? 0 : greedy.progress().kept;
}

}  // namespace aftermath::detection
