#pragma once

#include <cstdint>

#include "kernels/core/launch.cuh"

namespace aftermath::panoptic {

// Sorts any number of keys in place, in shared or global memory, with the whole block. A bitonic network whose
// comparisons all point one way, so that missing keys need no padding. Starts and ends with a barrier.
template <class Key>
__device__ __forceinline__ void BlockSort(Key* keys, uint32_t count) {
  __syncthreads();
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
