// One kernel writes the report and the small outputs straight to pinned memory. It follows another kernel sooner than a
// copy does, and it can read the report, so it sends only the rows that are in use.
#include "kernels/core/launch.cuh"
#include "kernels/runtime/readback.h"

namespace aftermath {
namespace {

constexpr unsigned kThreads = 256;
constexpr size_t kBytesPerBlock = 16 << 10;
constexpr size_t kMostBlocksEach = 8;

__device__ void SendItem(const InlineOutputs::Item& item, const Report& report) {
  const size_t bytes =
      item.row_bytes == 0 ? item.bytes : Min<size_t>(item.bytes, report.rows(item.row_counter) * item.row_bytes);
  const size_t vectors = bytes / sizeof(uint4);
  const size_t thread = blockIdx.x * kThreads + threadIdx.x;
  for (size_t i = thread; i < vectors; i += gridDim.x * kThreads) {
    reinterpret_cast<uint4*>(item.to)[i] = reinterpret_cast<const uint4*>(item.from)[i];
  }
  if (const size_t rest = vectors * sizeof(uint4) + thread; rest < bytes) item.to[rest] = item.from[rest];
}

// `blockIdx.y` is the output, whose bytes the blocks along x share. The last block to finish tells the host.
__global__ void __launch_bounds__(kThreads)
    Send(HostReadback* from, HostReadback* to, const __grid_constant__ InlineOutputs outputs) {
  const Report report = from->report;
  if (!report.stopped() && !report.continues_after(outputs.round)) SendItem(outputs.items[blockIdx.y], report);
  __syncthreads();
  if (threadIdx.x != 0) return;
  if (blockIdx.x == 0 && blockIdx.y == 0) to->report = report;
  __threadfence_system();
  // The last block wraps the count back to zero.
  const unsigned others = gridDim.x * gridDim.y - 1;
  if (others > 0) {
    if (atomicInc(&from->blocks_done, others) < others) return;
    __threadfence_system();
  }
  static_cast<volatile unsigned&>(to->arrived) = 1;
}

}  // namespace

void EnqueueReadback(HostReadback* from, HostReadback* to, const InlineOutputs& outputs, const CudaContext& context) {
  size_t largest = 1;
  for (const InlineOutputs::Item& item : outputs.items) largest = Max(largest, item.bytes);
  const dim3 blocks(Min(CeilDiv(largest, kBytesPerBlock), kMostBlocksEach), Max(outputs.count, 1U));
  Launch(Send, {blocks, kThreads}, context, from, to, outputs);
}

}  // namespace aftermath
