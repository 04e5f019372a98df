// The threads that share a loop for one query: a whole warp on the GPU, and one thread on the CPU.
#pragma once

#include "kernels/core/portable.h"

#ifdef __CUDACC__
#include "kernels/primitives/reduce.cuh"
#endif

namespace aftermath::label_maps {

// The calling thread takes the items first(), first() + kStep, and so on. Every thread receives a sum or maximum.
struct QueryLanes {
#ifdef __CUDA_ARCH__
  static constexpr int kStep = kWarpSize;
  static __device__ __forceinline__ int first() { return Lane(); }

  template <class T>
  static __device__ __forceinline__ T Sum(T value) {
    return WarpReduce(value, cooperative_groups::plus<T>());
  }
  static __device__ __forceinline__ uint32_t Largest(uint32_t value) { return WarpMax(value); }
#else
  static constexpr int kStep = 1;
  static AFTERMATH_HD int first() { return 0; }

  template <class T>
  static AFTERMATH_HD T Sum(T value) {
    return value;
  }
  static AFTERMATH_HD uint32_t Largest(uint32_t value) { return value; }
#endif
};

}  // namespace aftermath::label_maps
