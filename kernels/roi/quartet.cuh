#pragma once

#include "kernels/core/element.h"
#include "kernels/core/launch.cuh"

namespace aftermath::roi {

// One bin of four channels, which shared memory holds side by side so that one load fetches them.
template <class Axis>
struct Quartet {
  float reduced[4] = {Axis::kIdentity, Axis::kIdentity, Axis::kIdentity, Axis::kIdentity};

  __device__ void Add(const float4 pixel, float weight) {
    reduced[0] = Axis::Reduce(reduced[0], pixel.x, weight);
    reduced[1] = Axis::Reduce(reduced[1], pixel.y, weight);
    reduced[2] = Axis::Reduce(reduced[2], pixel.z, weight);
    reduced[3] = Axis::Reduce(reduced[3], pixel.w, weight);
  }

  // Writes the first `channels`, `stride` apart, so that they are the first to leave the cache.
  template <class T>
  __device__ void Write(bool empty, T* pooled, int stride, int channels) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i >= channels) break;
      const T value = Narrow<T>(Axis::Finish(reduced[i], empty));
      if constexpr (sizeof(T) == sizeof(float)) {
        __stcs(pooled + i * stride, value);
      } else {
        __stcs(&pooled[i * stride].bits, value.bits);
      }
    }
  }
};

__device__ __forceinline__ int WarpMin(int value) {
#if __CUDA_ARCH__ >= 800
  return __reduce_min_sync(kWholeWarp, value);
#else
  for (int distance = 1; distance < kWarpSize; distance *= 2)
    value = Min(value, __shfl_xor_sync(kWholeWarp, value, distance));
  return value;
#endif
}

}  // namespace aftermath::roi
