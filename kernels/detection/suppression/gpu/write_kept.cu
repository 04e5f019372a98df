#include <algorithm>

#include "kernels/detection/suppression/gpu/write_kept.cuh"

namespace aftermath::detection {
namespace {

template <class Box>
__global__ void __launch_bounds__(kWriteThreads)
    WriteLongLists(const __grid_constant__ Task task, const __grid_constant__ GpuScratch scratch, int round) {
  if (task.mapping.placement && blockIdx.y == 0) {
    task.CheckPlacements(blockIdx.x * kWriteThreads + threadIdx.x, int64_t{gridDim.x} * kWriteThreads);
  }
  WriteKept<Box>(
      task, scratch, round,
      {static_cast<int>(blockIdx.y * kWriteThreads + threadIdx.x), static_cast<int>(gridDim.y * kWriteThreads)});
}

}  // namespace

void EnqueueWriteKept(const Task& task, const GpuScratch& scratch, const CudaContext& context, int round) {
  const int columns = std::min(task.images, kWriteBlocks);
  const int64_t longest = std::min<int64_t>(scratch.kept.partition.capacity, task.outputs.capacity);
  const int64_t blocks_each = std::clamp<int64_t>(CeilDiv(longest, kWriteThreads), 1, kWriteBlocks / columns);
  Launch(task.source.oriented() ? WriteLongLists<OrientedBox> : WriteLongLists<AxisBox>,
         {dim3(columns, blocks_each), kWriteThreads}, context, task, scratch, round);
}

}  // namespace aftermath::detection
