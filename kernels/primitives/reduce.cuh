// Reductions whose result every thread receives.
#pragma once

#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

#include <cub/block/block_reduce.cuh>

#include "kernels/core/launch.cuh"
#include "kernels/core/portable.h"

namespace aftermath {

template <class T, class Combine>
__device__ __forceinline__ T WarpReduce(T value, Combine combine) {
  namespace cg = cooperative_groups;
  return cg::reduce(cg::tiled_partition<kWarpSize>(cg::this_thread_block()), value, combine);
}

__device__ __forceinline__ float WarpMin(float value) {
  return WarpReduce(value, [](float a, float b) { return fminf(a, b); });
}

// From sm_80 each of these is one instruction.
__device__ __forceinline__ int WarpMin(int value) { return WarpReduce(value, cooperative_groups::less<int>()); }
__device__ __forceinline__ unsigned WarpMax(unsigned value) {
  return WarpReduce(value, cooperative_groups::greater<unsigned>());
}
__device__ __forceinline__ int WarpSum(int value) { return WarpReduce(value, cooperative_groups::plus<int>()); }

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

}  // namespace aftermath
