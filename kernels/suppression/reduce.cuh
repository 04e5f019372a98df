// Reductions whose result every thread receives.
#pragma once

#include <cub/block/block_reduce.cuh>

#include "kernels/core/launch.cuh"

namespace aftermath::suppression {

__device__ __forceinline__ unsigned WarpMax(unsigned value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(kWholeWarp, value);
#else
  for (int step = 1; step < kWarpSize; step *= 2) value = max(value, __shfl_xor_sync(kWholeWarp, value, step));
  return value;
#endif
}

__device__ __forceinline__ int WarpSum(int value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_add_sync(kWholeWarp, value);
#else
  for (int step = 1; step < kWarpSize; step *= 2) value += __shfl_xor_sync(kWholeWarp, value, step);
  return value;
#endif
}

__device__ __forceinline__ bool AnyThread(bool holds) { return __syncthreads_or(static_cast<int>(holds)) != 0; }

template <int kThreads>
__device__ int64_t BlockSum(int64_t value) {
  using Reduce = cub::BlockReduce<int64_t, kThreads>;
  __shared__ typename Reduce::TempStorage storage;
  __shared__ int64_t total;
  __syncthreads();
  value = Reduce(storage).Sum(value);
  if (threadIdx.x == 0) total = value;
  __syncthreads();
  return total;
}

}  // namespace aftermath::suppression
