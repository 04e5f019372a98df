// The quick route: a leader selects and sorts only as many of an image's candidates as it turns out to need.
#pragma once

#include "kernels/detection/suppression/gpu/walk.cuh"

namespace aftermath::suppression {

// Keys break ties by the index as sent, which is right only while the anchors' own indices ascend.
inline __device__ __noinline__ bool AnchorsAscend(const Source& source, int image) {
  bool descends = false;
#pragma unroll 1
  for (int i = static_cast<int>(threadIdx.x) + 1; i < source.boxes_per_image; i += kChunk) {
    descends |=
        static_cast<uint64_t>(source.Name({image, 0, i - 1})) > static_cast<uint64_t>(source.Name({image, 0, i}));
  }
  return !AnyThread(descends);
}

// An image's candidates, and the key that this thread would speak for if they are few.
struct Listed {
  int count;
  Key key;
  bool few;
};

__device__ __forceinline__ Listed ReadList(const Task& task, const QuickRoute& route, int image) {
  Listed listed{task.candidate_counts[image], 0, false};
  if (listed.count > min(route.few, task.candidates.partition.Size(image))) return listed;
  const bool present = static_cast<int>(threadIdx.x) < listed.count;
  if (present) listed.key = task.candidates.Of(image)[threadIdx.x];
  // Keys order ties wrongly unless the anchors ascend and the labels fit.
  const Source& source = task.source;
  listed.few = (!source.anchors || AnchorsAscend(source, image)) &&
               (!source.labels || !AnyThread(present && source.Unpack(image, listed.key).label >= route.classes));
  return listed;
}

// Whether the blockers would outgrow the quick route if they went on as so far. The sooner it is left, the less is
// lost.
template <class Box>
__device__ bool HeadsPastLimit(const Rules& rules, const QuickRoute& route, const Walk<Box, false>& walk, int count) {
  return rules.max_kept > route.blockers &&
         int64_t{walk.blocker_count()} * count > int64_t{route.blockers} * walk.progress().consumed;
}

// False if the image needs the sorted route.
template <class Box>
__device__ bool WalkQuickly(const Task& task, const QuickRoute& route, Shared<Box>& shared, int image, int count,
                            Walk<Box, false>& walk) {
  if (count > route.candidates || (task.source.anchors && !AnchorsAscend(task.source, image))) return false;
#pragma unroll 1
  for (int i = static_cast<int>(threadIdx.x); i < route.counted_classes; i += kChunk) walk.class_counts()[i] = {};

  __shared__ Key lowest_selected;
  for (int next = 0, selected = 0; !walk.Finished(count);) {
    const int consumed = walk.progress().consumed;
    if (next == selected) {
      selected = SelectBelow(task.candidates.Of(image), count, next == 0 ? kNoCeiling : lowest_selected,
                             count - consumed, route.selected, shared.selected, shared.bucket_ends);
      if (threadIdx.x == 0) lowest_selected = shared.selected.keys[selected - 1];
      next = 0;
    }
    const int size = walk.NextSize(selected - next);
    Entry entry{};
    if (static_cast<int>(threadIdx.x) < size) {
      entry.key = shared.selected.keys[next + threadIdx.x];
      entry.candidate = task.source.Unpack(image, entry.key);
      entry.slot = entry.candidate.label;
    }
    if (consumed + size > route.consumed || AnyThread(entry.slot >= route.classes)) return false;
    walk.Step(entry, size);
    if (walk.blocker_count() > route.blockers || HeadsPastLimit(task.rules, route, walk, count)) return false;
    next += size;
  }
  return true;
}

inline __device__ __noinline__ void DemandSortedRoute(const Task& task) {
  int64_t total = 0;
#pragma unroll 1
  for (int i = static_cast<int>(threadIdx.x); i < task.images; i += kChunk) total += task.candidate_counts[i];
  total = BlockSum<kChunk>(total);
  if (threadIdx.x == 0 && !task.report->failed()) task.report->RequestCapacity(Room::kSortedCandidates, total);
}

// Returns how many it kept. `outgrown` is set if the image needs the sorted route.
template <class Box>
__device__ int SuppressQuickly(const Task& task, const GpuScratch& scratch, Shared<Box>& shared, Team& team, int image,
                               int count, bool& outgrown) {
  if (count > task.candidates.partition.Size(image)) {
    if (threadIdx.x == 0) task.report->RequestCapacity(Room::kCandidatesPerImage, count);
    return 0;
  }
  Walk<Box, false> walk(task, scratch, shared, team, image);
  outgrown = outgrown || !WalkQuickly(task, scratch.quick, shared, image, count, walk);
  return outgrown ? 0 : walk.progress().kept;
}

}  // namespace aftermath::suppression
