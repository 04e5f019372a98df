#pragma once

#include <cstdint>

#include "kernels/core/launch.cuh"

namespace aftermath::panoptic {

// Up to this many keys, comparing every two is quicker than the barriers of a network.
inline constexpr uint32_t kFewKeys = 256;

// Sorts any number of keys in place, in shared or global memory, with the whole block. A bitonic network whose
// comparisons all point one way, so that missing keys need no padding. Starts and ends with a barrier.
template <class Key>
__device__ __forceinline__ void BlockSort(Key* keys, uint32_t count) {
  __syncthreads();
  if (count <= kFewKeys && count <= blockDim.x) {
    const bool active = threadIdx.x < count;
    const Key key = active ? keys[threadIdx.x] : 0;
    uint32_t place = 0;
#pragma unroll 8
    for (uint32_t i = 0; i < (active ? count : 0); ++i)
      place += keys[i] < key || (keys[i] == key && i < threadIdx.x) ? 1 : 0;
    __syncthreads();
    if (active) keys[place] = key;
    __syncthreads();
    return;
  }
  for (uint32_t half = 1; half < count; half *= 2) {
    for (uint32_t stride = half; stride > 0; stride /= 2) {
      const uint32_t partner = stride == half ? 2 * half - 1 : stride;
      for (uint32_t pair = threadIdx.x;; pair += blockDim.x) {
        const uint32_t low = 2 * pair - (pair & (stride - 1));
        const uint32_t high = low ^ partner;
        if (low >= count) break;
        if (high >= count) continue;
        const Key a = keys[low];
        const Key b = keys[high];
        if (b < a) {
          keys[low] = b;
          keys[high] = a;
        }
      }
      __syncthreads();
    }
  }
}

}  // namespace aftermath::panoptic
