// `blockIdx.y` is the output, and the blocks along x each take a range of images. A block finds its first row by adding
// up the counts of the images before its range.
#include <algorithm>
#include <cub/block/block_reduce.cuh>

#include "kernels/core/launch.cuh"
#include "kernels/runtime/padding.h"

namespace aftermath {
namespace {

constexpr int kThreads = 256;
// Bounds the additions, which every block repeats.
constexpr int kMostImageRanges = 512;

__device__ int64_t RowsBefore(const int32_t* counts, int image) {
  using Reduce = cub::BlockReduce<int64_t, kThreads>;
  __shared__ Reduce::TempStorage storage;
  __shared__ int64_t total;
  int64_t rows = 0;
  for (int earlier = static_cast<int>(threadIdx.x); earlier < image; earlier += kThreads) rows += counts[earlier];
  rows = Reduce(storage).Sum(rows);
  if (threadIdx.x == 0) total = rows;
  __syncthreads();
  return total;
}

// The counts are read only if the status is exact, and written only if it is not.
__global__ void __launch_bounds__(kThreads) Pad(const __grid_constant__ Padding padding) {
  AwaitPreviousKernel();
  const int32_t status = padding.FindStatus();
  const bool exact = status == Padding::kExact;
  const bool writes_summary = blockIdx.y == 0 && threadIdx.x == 0;
  if (writes_summary && blockIdx.x == 0) *padding.status = status;

  const int images_each = CeilDiv(padding.images, gridDim.x);
  const int first = min(padding.images, static_cast<int>(blockIdx.x) * images_each);
  int64_t first_row = exact && first > 0 ? RowsBefore(padding.counts, first) : 0;
  for (int image = first; image < min(padding.images, first + images_each); ++image) {
    const int count = exact ? padding.counts[image] : 0;
    padding.PadImage(padding.outputs[blockIdx.y], image, first_row, count, static_cast<int>(threadIdx.x), kThreads);
    if (!exact && writes_summary) padding.counts[image] = -1;
    first_row += count;
  }
}

}  // namespace

void EnqueuePadding(const Padding& padding, const CudaContext& context) {
  const dim3 blocks(std::clamp(padding.images, 1, kMostImageRanges), std::max(padding.output_count, 1));
  Launch(Pad, {blocks, kThreads, 0, /*starts_early=*/true}, context, padding);
}

}  // namespace aftermath
