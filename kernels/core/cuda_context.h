#pragma once

#include <cstddef>

struct CUstream_st;

namespace aftermath {

// What an operator needs to enqueue kernels.
struct CudaContext {
  static constexpr size_t kZeroedBytes = size_t{4} << 20;

  CUstream_st* stream = nullptr;
  // Device memory that is all zeros when a request starts, which saves a memset. A request that succeeds in one round
  // must leave it so; after any other ending it is cleared for the next.
  std::byte* zeroed = nullptr;
  int multiprocessors = 0;
  // What the code that runs was compiled for: 90 for sm_90. It is below the GPU's own where the driver compiled PTX.
  int compiled_architecture = 0;
  int shared_bytes_per_block = 0;
};

}  // namespace aftermath
