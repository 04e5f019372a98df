// The sorted route: a leader takes an image's candidates as sort.cu has ordered them, a round at a time.
#pragma once

#include "kernels/detection/suppression/gpu/greedy.cuh"

namespace aftermath::detection {

// Goes on from the last round, until a chunk ends after the `deadline` and sets `late`.
template <class Box>
__device__ Progress SuppressWithFullSort(const Task& task, const GpuScratch& scratch, Shared<Box>& shared,
                                         BlockGroup& block_group, int image, int round, int64_t deadline, bool& late) {
  const Rules& rules = task.rules;
  const int count = scratch.first_record[image + 1] - scratch.first_record[image];
  Greedy<Box, true> greedy(task, scratch, shared, block_group, image);
  bool refused = rules.TooManyPairs(static_cast<int64_t>(scratch.totals[kPairs]), task.images);
  while (!AnyThread(refused) && !greedy.Finished(count)) {
    if (late) {
      if (threadIdx.x == 0) task.report->Continue(round);
      break;
    }
    const int size = min(kChunk, count - greedy.progress().consumed);
    ChunkEntry entry{};
    if (static_cast<int>(threadIdx.x) < size) {
      const SortRecord& record =
          scratch.records[scratch.first_record[image] + greedy.progress().consumed + threadIdx.x];
      entry = {record.key, {image, record.label, task.source.Unpack(image, record.key).index}, record.class_slot};
    }
    const int64_t tests = BlockSum<kChunk>(greedy.Step(entry, size));
    late = AnyThread(clock64() > deadline);
    refused =
        threadIdx.x == 0 && static_cast<int64_t>(atomicAdd(scratch.totals + kTests, tests)) + tests > rules.max_tests;
  }
  if (refused) task.report->Fail(FaultKind::kTooMuchWork, 0);
  return greedy.progress();
}

}  // namespace aftermath::detection
