// Reductions whose result every thread receives.
#pragma once

#include <cub/block/block_reduce.cuh>

#include "kernels/core/launch.cuh"
#include "kernels/core/portable.h"

namespace aftermath {

template <class T, class Combine>
__device__ __forceinline__ T WarpReduce(T value, Combine combine) {
#pragma unroll
  for (int step = 1; step < kWarpSize; step *= 2) value = combine(value, __shfl_xor_sync(kWholeWarp, value, step));
  return value;
}

__device__ __forceinline__ float WarpMin(float value) {
  return WarpReduce(value, [](float a, float b) { return fminf(a, b); });
}

#if __CUDA_ARCH__ >= 800
__device__ __forceinline__ int WarpMin(int value) { return __reduce_min_sync(kWholeWarp, value); }
__device__ __forceinline__ unsigned WarpMax(unsigned value) { return __reduce_max_sync(kWholeWarp, value); }
__device__ __forceinline__ int WarpSum(int value) { return __reduce_add_sync(kWholeWarp, value); }
#else
__device__ __forceinline__ int WarpMin(int value) {
  return WarpReduce(value, [](int a, int b) { return Min(a, b); });
}
__device__ __forceinline__ unsigned WarpMax(unsigned value) {
  return WarpReduce(value, [](unsigned a, unsigned b) { return Max(a, b); });
}
__device__ __forceinline__ int WarpSum(int value) {
  return WarpReduce(value, [](int a, int b) { return a + b; });
}
#endif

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
