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
  static constexpr int kSegments = 4096;

  int64_t total;
  int32_t in_segment[kSegments];
};

// Counts all the runs of a map, and writes the first `capacity` of them.
void EnqueueFindRuns(const int32_t* map, int64_t elements, RunSearch* search, int64_t capacity,
                     const CudaContext& context);

}  // namespace aftermath
