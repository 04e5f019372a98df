#include "kernels/runtime/gpu.h"

#include "kernels/core/fail.h"

#if AFTERMATH_CUDA
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include "kernels/core/cuda_check.h"
#include "kernels/runtime/transfers.h"
#endif

namespace aftermath {

#if AFTERMATH_CUDA

namespace {

constexpr int kOldestComputeCapability = 75;

int Attribute(cudaDeviceAttr attribute) {
  int value = 0;
  CheckCuda(cudaDeviceGetAttribute(&value, attribute, CurrentGpu()));
  return value;
}

// The driver is looked up while running, so that the library loads without one. CUDA's runtime has loaded it by then.
template <class Argument>
void CallDriver(const char* function, Argument argument) {
  static void* const driver = dlopen("libcuda.so.1", RTLD_LAZY);
  reinterpret_cast<int (*)(Argument)>(dlsym(driver, function))(argument);
}

}  // namespace

int CurrentGpu() {
  int ordinal = 0;
  CheckCuda(cudaGetDevice(&ordinal));
  return ordinal;
}

bool HasGpuDriver() {
  int version = 0;
  return cudaDriverGetVersion(&version) == cudaSuccess && version > 0;
}

GpuInfo OpenGpu(int ordinal) {
  if (!HasGpuDriver()) throw Error(ErrorCode::kDeviceFailure, "no NVIDIA driver is installed");
  UseGpu(ordinal);
  cudaDeviceProp properties{};
  CheckCuda(cudaGetDeviceProperties(&properties, ordinal));
  GpuInfo info{properties.name, properties.major * 10 + properties.minor};
  if (info.compute_capability < kOldestComputeCapability) {
    throw Error(ErrorCode::kDeviceFailure, fmt::format("{} is sm_{}, and the kernels need sm_{} or later", info.name,
                                                       info.compute_capability, kOldestComputeCapability));
  }
  try {
    CompiledArchitecture();
  } catch (const Error& error) {
    throw Error(ErrorCode::kDeviceFailure,
                fmt::format("{} cannot load this build's kernels ({}); build with -DCMAKE_CUDA_ARCHITECTURES={}",
                            info.name, error.what(), info.compute_capability));
  }
  return info;
}

void UseGpu(int ordinal) { CheckCuda(cudaSetDevice(ordinal)); }

void PreferSmallFetches() { CheckCuda(cudaDeviceSetLimit(cudaLimitMaxL2FetchGranularity, 32)); }

CudaContext ContextForCurrentGpu() {
  return {.multiprocessors = Attribute(cudaDevAttrMultiProcessorCount),
          .compiled_architecture = CompiledArchitecture(),
          .shared_bytes_per_block = Attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin)};
}

// Switching back with cudaSetDevice would create a context on GPU 0 for a thread that had none.
ScopedGpu::ScopedGpu(int ordinal) : switched_(CurrentGpu() != ordinal) {
  if (!switched_) return;
  CallDriver("cuCtxGetCurrent", &previous_);
  UseGpu(ordinal);
}

ScopedGpu::~ScopedGpu() {
  if (switched_) CallDriver("cuCtxSetCurrent", previous_);
}

#else

int CurrentGpu() { throw NoCuda(); }
bool HasGpuDriver() { return false; }
GpuInfo OpenGpu(int /*ordinal*/) { throw NoCuda(); }
void UseGpu(int /*ordinal*/) { throw NoCuda(); }
void PreferSmallFetches() { throw NoCuda(); }
CudaContext ContextForCurrentGpu() { throw NoCuda(); }
ScopedGpu::ScopedGpu(int /*ordinal*/) { throw NoCuda(); }
ScopedGpu::~ScopedGpu() = default;

#endif

}  // namespace aftermath
