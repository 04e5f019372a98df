// The cache is evicted by reading, not writing, so that it holds no dirty lines for the timed work to write back.
#include <algorithm>

#include "bench/native/stopwatch.h"
#include "kernels/core/cuda_check.h"
#include "kernels/core/launch.cuh"

namespace aftermath::bench {
namespace {

constexpr size_t kBallastBytes = size_t{1} << 30;
constexpr int kThreads = 256;
constexpr int kLoadsInFlight = 4;
constexpr size_t kWordsPerBlock = kThreads * kLoadsInFlight;

// The ballast is all zeros, so the store never happens; it only keeps the compiler from dropping the loads.
__global__ void ReadKernel(uint4* ballast) {
  const uint4* words = ballast + blockIdx.x * kWordsPerBlock + threadIdx.x;
  unsigned any = 0;
#pragma unroll
  for (int i = 0; i < kLoadsInFlight; ++i) {
    const uint4 word = words[i * kThreads];
    any |= word.x | word.y | word.z | word.w;
  }
  if (any != 0) ballast->x = any;
}

std::shared_ptr<CUevent_st> MakeEvent() {
  cudaEvent_t event = nullptr;
  CheckCuda(cudaEventCreate(&event));
  return {event, cudaEventDestroy};
}

}  // namespace

Stopwatch::Stopwatch() : ballast_(Memory::OnGpu(kBallastBytes)), start_(MakeEvent()), stop_(MakeEvent()) {
  CheckCuda(cudaMemset(ballast_.data(), 0, kBallastBytes));
  CheckCuda(cudaDeviceSynchronize());
}

void Stopwatch::Read(CUstream_st* stream, size_t bytes) const {
  const size_t blocks = CeilDiv(std::clamp(bytes, size_t{1}, kBallastBytes), kWordsPerBlock * sizeof(uint4));
  Launch(ReadKernel, {static_cast<unsigned>(blocks), kThreads}, CudaContext{.stream = stream},
         reinterpret_cast<uint4*>(ballast_.data()));
}

void Stopwatch::Start(CUstream_st* stream) const {
  Read(stream, kBallastBytes);
  CheckCuda(cudaEventRecord(start_.get(), stream));
}

void Stopwatch::Stop(CUstream_st* stream) const { CheckCuda(cudaEventRecord(stop_.get(), stream)); }

double Stopwatch::Microseconds() const {
  float milliseconds = 0;
  CheckCuda(cudaEventSynchronize(stop_.get()));
  CheckCuda(cudaEventElapsedTime(&milliseconds, start_.get(), stop_.get()));
  return milliseconds * 1e3;
}

double Stopwatch::TimeRead(size_t bytes) const {
  Start(nullptr);
  Read(nullptr, bytes);
  Stop(nullptr);
  return Microseconds();
}

}  // namespace aftermath::bench
