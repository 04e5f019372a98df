// Launching kernels, and the device's side of a launch.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>

#include "kernels/core/cuda_check.h"
#include "kernels/core/cuda_context.h"

namespace aftermath {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kWholeWarp = 0xffffffffU;

struct Grid {
  dim3 blocks;
  dim3 threads;
  size_t shared_bytes = 0;  // sm_75 has 64 KiB; see CudaContext::shared_bytes_per_block.
  // From sm_90 the kernel may start while the one before it runs, which hides its launch. Every thread must then call
  // AwaitPreviousKernel() before it touches what earlier kernels use, and before it returns.
  bool starts_early = false;
};

template <class... Parameters, class... Arguments>
void Launch(void (*kernel)(Parameters...), const Grid& grid, const CudaContext& context,
            const Arguments&... arguments) {
  if (grid.blocks.x == 0 || grid.blocks.y == 0 || grid.blocks.z == 0) return;
  if (grid.shared_bytes > 0) {
    // Unasked, a kernel gets 48 KiB less its static arrays, whose size only the driver knows.
    cudaFuncAttributes attributes{};
    CheckCuda(cudaFuncGetAttributes(&attributes, kernel));
    if (static_cast<int>(grid.shared_bytes) > attributes.maxDynamicSharedSizeBytes) {
      // Always the most that the kernel can have: other threads launch it too, with sizes of their own.
      const int most = context.shared_bytes_per_block - static_cast<int>(attributes.sharedSizeBytes);
      CheckCuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most));
    }
  }
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  // Code compiled for an older GPU has no wait in it, whatever GPU it runs on.
  const unsigned attribute_count = grid.starts_early && context.compiled_architecture >= 90 ? 1 : 0;
  const cudaLaunchConfig_t config{grid.blocks,    grid.threads, grid.shared_bytes,
                                  context.stream, &early,       attribute_count};
  CheckCuda(cudaLaunchKernelEx(&config, kernel, arguments...));
}

// Lets a following kernel with Grid::starts_early start, once every block of this one has called it or returned.
__device__ __forceinline__ void LetNextKernelStart() {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

// Returns when the previous kernel has finished and its writes are visible.
__device__ __forceinline__ void AwaitPreviousKernel() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
}

// The Grid::shared_bytes of this block, on a 16-byte boundary.
template <class T>
__device__ __forceinline__ T* DynamicShared() {
  extern __shared__ uint4 dynamic_shared[];
  return reinterpret_cast<T*>(dynamic_shared);
}

__device__ __forceinline__ int Lane() { return static_cast<int>(threadIdx.x % kWarpSize); }
__device__ __forceinline__ int Warp() { return static_cast<int>(threadIdx.x / kWarpSize); }
__device__ __forceinline__ unsigned LanesBelow() { return (1U << Lane()) - 1; }

}  // namespace aftermath
