// The sorted route: a leader takes an image's candidates as sort.cu has ordered them, a round at a time.
#pragma once

#include "kernels/detection/suppression/gpu/walk.cuh"

namespace aftermath::suppression {

// Goes on from the last round, until a chunk ends after the `deadline` and sets `late`.
template <class Box>
__device__ Progress SuppressSorted(const Task& task, const GpuScratch& scratch, Shared<Box>& shared, Team& team,
                                   int image, int round, int64_t deadline, bool& late) {
  const Rules& rules = task.rules;
  const int count = scratch.first_record[image + 1] - scratch.first_record[image];
  Walk<Box, true> walk(task, scratch, shared, team, image);
  bool refused = rules.TooManyPairs(static_cast<int64_t>(scratch.totals[kPairs]), task.images);
  while (!AnyThread(refused) && !walk.Finished(count)) {
    if (late) {
      if (threadIdx.x == 0) task.report->Continue(round);
      break;
    }
    const int size = min(kChunk, count - walk.progress().consumed);
    Entry entry{};
    if (static_cast<int>(threadIdx.x) < size) {
      const Record& record = scratch.records[scratch.first_record[image] + walk.progress().consumed + threadIdx.x];
      entry = {record.key, {image, record.label, task.source.Unpack(image, record.key).index}, record.slot};
    }
    const int64_t tests = BlockSum<kChunk>(walk.Step(entry, size));
    late = AnyThread(clock64() > deadline);
    refused =
        threadIdx.x == 0 && static_cast<int64_t>(atomicAdd(scratch.totals + kTests, tests)) + tests > rules.max_tests;
  }
  if (refused) task.report->Fail(FaultKind::kTooMuchWork, 0);
  return walk.progress();
}

}  // namespace aftermath::suppression
