// Sorting by one block, when neither the number of keys nor the block's size is known at compile time, as CUB's block
// sorts need.
#pragma once

#include <cstdint>

#include "kernels/core/launch.cuh"
#include "kernels/core/portable.h"

namespace aftermath {

// Orders each key whose index lacks the bit `stride` with the key at that index ^ `partner`.
template <class Key>
__device__ __forceinline__ void OrderPairs(Key* keys, uint32_t count, uint32_t stride, uint32_t partner) {
#pragma unroll 1
  for (uint32_t pair = threadIdx.x;; pair += blockDim.x) {
    const uint32_t low = 2 * pair - (pair & (stride - 1));
    const uint32_t high = low ^ partner;
    if (low >= count) return;
    if (high >= count) continue;
    const Key a = keys[low];
    const Key b = keys[high];
    keys[low] = Min(a, b);
    keys[high] = Max(a, b);
  }
}

// Sorts any number of keys in place, in shared or global memory, with the whole block. Starts and ends with a barrier.
// It is a bitonic network whose comparisons all point one way, so that missing keys need no padding.
template <class Key>
__device__ __forceinline__ void BlockSort(Key* keys, uint32_t count) {
  __syncthreads();
  for (uint32_t half = 1; half < count; half *= 2) {
    for (uint32_t stride = half; stride > 0; stride /= 2) {
      // While the stride is at most a warp, each warp touches only its own keys, and needs no barrier of the block.
      Min(2 * stride, half) > kWarpSize ? __syncthreads() : __syncwarp();
      OrderPairs(keys, count, stride, stride == half ? 2 * half - 1 : stride);
    }
  }
  __syncthreads();
}

}  // namespace aftermath
