// The GPU's teams of team.h.
#pragma once

#include "kernels/primitives/argmax.h"
#include "kernels/primitives/block_sort.cuh"
#include "kernels/primitives/prefix_sum.cuh"
#include "kernels/primitives/team.h"

namespace aftermath {

struct WholeWarp {
  static __device__ __forceinline__ int Index() { return Lane(); }
  static __device__ constexpr int Size() { return kWarpSize; }
  static __device__ __forceinline__ void Sync() { __syncwarp(); }
  static __device__ __forceinline__ Word64 Largest(Word64 value) { return MergeAcrossLanes(value, kWarpSize); }
};

// A block of whole warps. Each function but the first two is a barrier.
struct WholeBlock {
  static constexpr bool kIsSerial = false;
  using Lanes = WholeWarp;

  static __device__ __forceinline__ int Index() { return static_cast<int>(threadIdx.x); }
  static __device__ __forceinline__ int Size() { return static_cast<int>(blockDim.x); }
  static __device__ __forceinline__ void Sync() { __syncthreads(); }
  static __device__ __forceinline__ bool Any(bool holds) { return __syncthreads_or(static_cast<int>(holds)) != 0; }
  static __device__ __forceinline__ void Sort(Word64* keys, int count) { BlockSort(keys, count); }

  template <class T>
  static __device__ __forceinline__ TeamSum<T> Sum(T value) {
    const auto [through, total] = BlockPrefixSum(value);
    return {through - value, total};
  }
};

}  // namespace aftermath
