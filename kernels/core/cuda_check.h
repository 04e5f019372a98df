#pragma once

#include <cuda_runtime_api.h>

namespace aftermath {

[[noreturn]] void ThrowCudaError(cudaError_t error);

inline void CheckCuda(cudaError_t error) {
  if (error != cudaSuccess) ThrowCudaError(error);
}

}  // namespace aftermath
