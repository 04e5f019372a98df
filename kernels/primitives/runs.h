// Run-length coding on the GPU, so that a label map that arrives or leaves as runs is never dense on the host.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/core/cuda_context.h"
#include "kernels/core/result.h"
#include "kernels/core/tensor.h"

namespace aftermath {

// Fills `elements` integers, and any padding up to the next multiple of 16 bytes. The last run ends at `elements`.
void EnqueueExpandRuns(const LabelRun* runs, int64_t count, DType dtype, void* data, int64_t elements,
                       const CudaContext& context);

// The start of the scratch memory in which runs are found. They follow it.
struct alignas(LabelRun) RunSearch {
  int64_t total;
};

// Counts all the runs of a map, and writes as many as fit. The memory after `search` has the size of `room` runs, and
// scratch takes its end. Returns how many runs fit; if that is negative, nothing was enqueued.
int64_t EnqueueFindRuns(const int32_t* map, int64_t elements, RunSearch* search, int64_t room,
                        const CudaContext& context);

}  // namespace aftermath
