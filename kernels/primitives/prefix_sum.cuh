// Inclusive prefix sums over a warp, and over a block whose size is known only at run time.
#pragma once

#include <cub/warp/warp_scan.cuh>

#include "kernels/core/launch.cuh"

namespace aftermath {

template <class T>
__device__ __forceinline__ T WarpPrefixSum(T value) {
  typename cub::WarpScan<T>::TempStorage unused;  // A whole warp scans by shuffles.
  cub::WarpScan<T>(unused).InclusiveSum(value, value);
  return value;
}

template <class T>
struct PrefixSum {
  T through;  // This thread and those below it.
  T total;
};

// Every thread of the block, which is whole warps, calls this. It is also a barrier.
template <class T>
__device__ __forceinline__ PrefixSum<T> BlockPrefixSum(T value) {
  __shared__ T warp_totals[kWarpSize];
  const T in_warp = WarpPrefixSum(value);
  __syncthreads();  // An earlier call may still be reading.
  if (Lane() == kWarpSize - 1) warp_totals[Warp()] = in_warp;
  __syncthreads();
  const T own = Lane() * kWarpSize < static_cast<int>(blockDim.x) ? warp_totals[Lane()] : 0;
  const T warps = WarpPrefixSum(own);
  return {in_warp + __shfl_sync(kWholeWarp, warps - own, Warp()), __shfl_sync(kWholeWarp, warps, kWarpSize - 1)};
}

}  // namespace aftermath
