// Device time between two events on the default stream, starting with a cold L2 cache. aftermath_bench/stopwatch.py
// calls these functions, each of which returns CUDA's error.
//
// The cache is evicted by reading, not writing, so that it holds no dirty lines for the timed work to write back.
#include <algorithm>

#define AFTERMATH_EXPORT extern "C" __attribute__((visibility("default"))) cudaError_t

namespace {

constexpr size_t kBallastBytes = size_t{1} << 30;
constexpr int kThreads = 256;
constexpr int kLoadsInFlight = 4;
constexpr size_t kWordsPerBlock = kThreads * kLoadsInFlight;

uint4* the_ballast = nullptr;
cudaEvent_t start_event = nullptr;
cudaEvent_t stop_event = nullptr;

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

}  // namespace

// It asks for 32-byte fetches, as the server does.
AFTERMATH_EXPORT StopwatchOpen() {
  cudaDeviceSetLimit(cudaLimitMaxL2FetchGranularity, 32);
  cudaMalloc(&the_ballast, kBallastBytes);
  cudaMemset(the_ballast, 0, kBallastBytes);
  cudaEventCreate(&start_event);
  cudaEventCreate(&stop_event);
  return cudaGetLastError();
}

// Enqueues a kernel that does nothing but read this many bytes, up to 1 GiB.
AFTERMATH_EXPORT StopwatchRead(size_t bytes) {
  constexpr size_t kBytesPerBlock = kWordsPerBlock * sizeof(uint4);
  const auto blocks = static_cast<unsigned>((std::clamp(bytes, size_t{1}, kBallastBytes) - 1) / kBytesPerBlock + 1);
  void* arguments[] = {static_cast<void*>(&the_ballast)};
  return cudaLaunchKernel(ReadKernel, blocks, kThreads, arguments);
}

// What the caller enqueues next waits behind the eviction, so launching it costs nothing.
AFTERMATH_EXPORT StopwatchStart() {
  StopwatchRead(kBallastBytes);
  cudaEventRecord(start_event);
  return cudaGetLastError();
}

// The last call counts.
AFTERMATH_EXPORT StopwatchStop() { return cudaEventRecord(stop_event); }

AFTERMATH_EXPORT StopwatchElapsed(float* milliseconds) {
  cudaEventSynchronize(stop_event);
  return cudaEventElapsedTime(milliseconds, start_event, stop_event);
}

AFTERMATH_EXPORT StopwatchCopy(void* to, const void* from, size_t bytes) {
  return cudaMemcpy(to, from, bytes, cudaMemcpyDefault);
}
