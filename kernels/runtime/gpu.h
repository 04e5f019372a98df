// Finding and choosing a GPU, without CUDA's headers. In a build without CUDA, or on a machine without a driver, these
// throw an Error that says so.
#pragma once

#include <string>

#include "kernels/core/cuda_context.h"

struct CUctx_st;

namespace aftermath {

struct GpuInfo {
  std::string name;
  int compute_capability = 0;
};

// The ordinal of the calling thread's GPU.
int CurrentGpu();
// Whether NVIDIA's driver is installed, usable or not. Never throws, and makes no context.
bool HasGpuDriver();
// Makes a GPU the calling thread's, and checks that it can run the kernels.
GpuInfo OpenGpu(int ordinal);
// Makes a GPU that another thread has opened the calling thread's too.
void UseGpu(int ordinal);
// Has a cache miss fetch 32 bytes instead of 64, which spares scattered samples a seventh of their reads. It holds for
// all of this process's work on the calling thread's GPU, so it is left to a program that owns that.
void PreferSmallFetches();  // NOLINT(readability-redundant-declaration): runner.h offers it to users.

// The properties of the calling thread's GPU, with no stream or zeroed memory yet.
CudaContext ContextForCurrentGpu();

// Makes a GPU the calling thread's for a while, and then leaves the thread as it was.
class ScopedGpu {
 public:
  explicit ScopedGpu(int ordinal);
  ScopedGpu(const ScopedGpu&) = delete;
  ScopedGpu& operator=(const ScopedGpu&) = delete;
  ~ScopedGpu();

 private:
  // A build without CUDA reads neither.
  [[maybe_unused]] bool switched_ = false;
  [[maybe_unused]] CUctx_st* previous_ = nullptr;
};

}  // namespace aftermath
