// Loads and stores for kernels that touch many single values, a row or a plane apart.
#pragma once

#include "kernels/core/element.h"
#include "kernels/core/launch.cuh"
#include "kernels/roi/common/plane_reader.h"

namespace aftermath::roi {

// `pointer + rows * width` in one instruction.
template <class T>
__device__ __forceinline__ const T* AdvanceRows(const T* pointer, int rows, int width) {
  const auto row_bytes = static_cast<unsigned>(width * sizeof(T));
  return reinterpret_cast<const T*>(reinterpret_cast<const char*>(pointer) +
                                    size_t{static_cast<unsigned>(rows)} * row_bytes);
}

// Fetching the whole cache line spares the RoIs beside this one a wait for memory.
template <class T>
__device__ __forceinline__ float LoadPixel(const T* address) {
#if __CUDA_ARCH__ >= 800
  if constexpr (sizeof(T) == sizeof(float)) {
    float value;
    asm("ld.global.nc.L2::128B.f32 %0, [%1];" : "=f"(value) : "l"(address));
    return value;
  }
#endif
  return Widen(*address);
}

// A streaming store: the value is the first to be evicted, which leaves the cache to the features.
template <class T>
__device__ __forceinline__ void StoreOnce(T* address, T value) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(T) == sizeof(float)) {
    asm volatile("st.global.cs.f32 [%0], %1;" ::"l"(address), "f"(value));
  } else {
    asm volatile("st.global.cs.b16 [%0], %1;" ::"l"(address), "h"(value.bits));
  }
#else
  *address = value;
#endif
}

}  // namespace aftermath::roi
