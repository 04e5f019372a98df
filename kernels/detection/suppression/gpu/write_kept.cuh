// Writes the outputs from GpuScratch::kept, in a kernel that follows suppression.
#pragma once

#include "kernels/detection/output/write.h"
#include "kernels/detection/suppression/gpu/scratch.h"
#include "kernels/primitives/reduce.cuh"

namespace aftermath::detection {

inline constexpr int kWriteThreads = 256;
inline constexpr int kWriteBlocks = 512;

// A column of blocks takes consecutive images, and first sums the rows of all earlier ones. `range` is this thread's
// share of an image's rows.
template <class Box>
__device__ __forceinline__ void WriteKept(const Task& task, const GpuScratch& scratch, int round, ThreadRange range) {
  if (scratch.record_count > 0 && task.report->continues_after(round)) return;
  const int images_each = CeilDiv(task.images, gridDim.x);
  const int first = min(task.images, static_cast<int>(blockIdx.x) * images_each);
  int64_t row = 0;
  for (int image = static_cast<int>(threadIdx.x); image < first; image += kWriteThreads)
    row += scratch.progress[image].kept;
  row = BlockSum<kWriteThreads>(row);
  for (int image = first; image < min(task.images, first + images_each); ++image) {
    const int kept = scratch.progress[image].kept;
    WriteImage<Box>(task, image, scratch.kept.Of(image), kept, row, range);
    if (threadIdx.x == 0) task.candidate_counts[image] = 0;
    row += kept;
  }
}

// Checks the images' placements too, and spreads a long list over many blocks.
void EnqueueWriteKept(const Task& task, const GpuScratch& scratch, const CudaContext& context, int round);

}  // namespace aftermath::detection
