// Sorting by one block, when neither the number of keys nor the block's size is known at compile time, as CUB's block
// sorts need.
#pragma once

#include <cstdint>

#include "kernels/core/launch.cuh"
#include "kernels/core/portable.h"

namespace aftermath {

// Each thread counts the keys that come before its own. There must be no more keys than threads.
template <class Key>
__device__ __forceinline__ void SortByCounting(Key* keys, uint32_t count) {
  const bool active = threadIdx.x < count;
  const Key key = active ? keys[threadIdx.x] : 0;
  uint32_t place = 0;
  if (active) {
#pragma unroll 8
    for (uint32_t i = 0; i < count; ++i) place += keys[i] < key || (keys[i] == key && i < threadIdx.x) ? 1 : 0;
  }
  __syncthreads();
  if (active) keys[place] = key;
}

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

// A bitonic network whose comparisons all point one way, so that missing keys need no padding.
template <class Key>
__device__ __forceinline__ void SortByNetwork(Key* keys, uint32_t count) {
  for (uint32_t half = 1; half < count; half *= 2) {
    for (uint32_t stride = half; stride > 0; stride /= 2) {
      // While the stride is at most a warp, each warp touches only its own keys, and needs no barrier of the block.
      Min(2 * stride, half) > kWarpSize ? __syncthreads() : __syncwarp();
      OrderPairs(keys, count, stride, stride == half ? 2 * half - 1 : stride);
    }
  }
}

// Sorts any number of keys in place, in shared or global memory, with the whole block. Starts and ends with a barrier.
template <class Key>
__device__ __forceinline__ void BlockSort(Key* keys, uint32_t count, uint32_t few_keys) {
  __syncthreads();
  count <= Min(few_keys, blockDim.x) ? SortByCounting(keys, count) : SortByNetwork(keys, count);
  __syncthreads();
}

}  // namespace aftermath
