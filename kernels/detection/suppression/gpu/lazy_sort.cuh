// The lazy-sort path: a leader selects and sorts an image's best few thousand candidates, suppresses them, and selects
// more only if it has not yet kept enough. An image that passes one of the LazySortLimits asks for a full sort instead.
#pragma once

#include "kernels/detection/suppression/gpu/greedy.cuh"

namespace aftermath::detection {

// Keys break ties by a box's index as sent. That is the right order only if the anchors' original indices ascend.
inline __device__ __noinline__ bool AnchorsAscend(const BoxSource& source, int image) {
  bool descends = false;
#pragma unroll 1
  for (int i = static_cast<int>(threadIdx.x) + 1; i < source.boxes_per_image; i += kChunk) {
    descends |= static_cast<uint64_t>(source.OriginalIndex({image, 0, i - 1})) >
                static_cast<uint64_t>(source.OriginalIndex({image, 0, i}));
  }
  return !AnyThread(descends);
}

// How many candidates an image has. For a small image, `key` is this thread's candidate.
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
  // The small-image path relies on the keys' order, so the anchors must ascend and each label must fit in its key.
  const BoxSource& source = task.source;
  listed.small_image =
      (!source.anchors || AnchorsAscend(source, image)) &&
      (!source.labels || !AnyThread(present && source.Unpack(image, listed.key).label >= limits.classes));
  return listed;
}

// Whether the list of suppressors would overflow if it kept growing at its rate so far. The sooner the lazy sort is
// given up, the less work is repeated.
template <class Box>
__device__ bool IsOnCourseToOverflow(const Rules& rules, const LazySortLimits& limits, const Greedy<Box, false>& greedy,
                                     int count) {
  return rules.max_kept > limits.suppressors &&
         int64_t{greedy.suppressor_count()} * count > int64_t{limits.suppressors} * greedy.progress().consumed;
}

// Returns false if the image needs a full sort.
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
  // A request that has failed already is not worth sorting, unless sorting could find a fault that outranks it.
  const bool settled = task.report->failed() && task.report->fault().kind < static_cast<int>(FaultKind::kTooMuchWork);
  if (threadIdx.x == 0 && !settled) task.report->RequestCapacity(Capacity::kSortedCandidates, total);
}

// Returns the number of candidates kept, or sets `needs_full_sort` and returns 0.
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
