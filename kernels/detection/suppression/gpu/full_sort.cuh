// The full-sort path: a leader takes an image's candidates in the order that full_sort.cu gave them. The work is split
// into rounds of about a millisecond, one launch each, so that the host can cancel the request between them.
#pragma once

#include "kernels/detection/suppression/gpu/greedy.cuh"

namespace aftermath::detection {

// Continues from where the last round stopped. It sets `late` and stops once a chunk ends after `deadline`, a value of
// clock64().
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
