// The candidates of `nms` on the GPU: one scan of the scores, after a ragged batch's counts have been summed.
#include <cub/block/block_scan.cuh>

#include "kernels/detection/nms/scores.h"
#include "kernels/detection/selection/scan.cuh"

namespace aftermath::detection {
namespace {

constexpr int kSumThreads = 512;

__global__ void __launch_bounds__(kSumThreads) SumBoxCounts(const __grid_constant__ Task task, BoxCounts box_counts) {
  using Scan = cub::BlockScan<int64_t, kSumThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage storage;
  int64_t carried = 0;
  for (int64_t first = 0; first <= task.images; first += kSumThreads) {
    const int64_t image = first + threadIdx.x;
    int64_t before;
    int64_t total;
    Scan(storage).ExclusiveSum(image < task.images ? box_counts.Count(task, static_cast<int>(image)) : 0, before,
                               total);
    if (image <= task.images) box_counts.SetFirstBox(task, static_cast<int>(image), carried + before);
    carried += total;
    __syncthreads();
  }
}

// The `Scores` of scan.cuh.
struct ScannedScores : Scores {
  static __device__ void Start(const Task& /*task*/) { LetNextKernelStart(); }
};

}  // namespace

void EnqueueCandidates(const Task& task, const Scores& scores, const BoxCounts& box_counts,
                       const CudaContext& context) {
  if (task.source.first_box != nullptr) Launch(SumBoxCounts, {1, kSumThreads}, context, task, box_counts);
  EnqueueScan(task, ScannedScores{scores}, context);
}

}  // namespace aftermath::detection
