#include <cuda/std/chrono>

#include "bench/calls/occupy.h"
#include "kernels/core/launch.cuh"

namespace aftermath::bench {
namespace {

constexpr int kThreads = 256;

__global__ void OccupyKernel(int64_t microseconds) {
  using Clock = cuda::std::chrono::system_clock;
  const Clock::time_point end = Clock::now() + cuda::std::chrono::microseconds(microseconds);
  while (Clock::now() < end) {
  }
}

}  // namespace

void Occupy(const CudaContext& context, int64_t microseconds) {
  Launch(OccupyKernel, {static_cast<unsigned>(context.multiprocessors), kThreads}, context, microseconds);
}

}  // namespace aftermath::bench
