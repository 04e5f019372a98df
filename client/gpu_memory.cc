#include "client/gpu_memory.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <array>
#include <memory>

#include "client/error.h"

namespace aftermath::client {
namespace {

using DevicePointer = unsigned long long;  // CUdeviceptr

// The arguments must have the function's own types. Returns the CUresult, which is 0 for success.
template <class... Arguments>
int TryDriver(const char* name, Arguments... arguments) {
  const std::unique_ptr<void, int (*)(void*)> driver(dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), dlclose);
  if (!driver) throw Error(Status::kInvalidArgument, "cannot share GPU memory: this process does not use CUDA");
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(driver.get(), name))(arguments...);
}

template <class... Arguments>
void CallDriver(const char* name, Arguments... arguments) {
  if (const int result = TryDriver(name, arguments...)) {
    throw Error(Status::kInvalidArgument, fmt::format("cannot use GPU memory: {} gave error {}; expected memory from "
                                                      "cudaMalloc, on the calling thread's GPU",
                                                      name, result));
  }
}

// Makes a context the calling thread's for a scope.
class CurrentContext {
 public:
  explicit CurrentContext(void* context) { CallDriver("cuCtxPushCurrent_v2", context); }
  CurrentContext(const CurrentContext&) = delete;
  CurrentContext& operator=(const CurrentContext&) = delete;
  ~CurrentContext() {
    void* popped = nullptr;
    TryDriver("cuCtxPopCurrent_v2", &popped);
  }
};

}  // namespace

GpuMemory::GpuMemory(std::span<std::byte> memory) : address_(memory.data()) {
  const auto address = reinterpret_cast<DevicePointer>(address_);
  DevicePointer base = 0;
  size_t allocated = 0;
  CallDriver("cuCtxGetCurrent", &context_);
  CallDriver("cuMemGetAddressRange_v2", &base, &allocated, address);
  offset_ = address - base;
  std::array<char, 64> handle{};
  if (TryDriver("cuIpcGetMemHandle", static_cast<void*>(&handle), base) == 0)
    handle_.emplace(handle.begin(), handle.end());
}

void GpuMemory::CopyTo(std::span<std::byte> host) const {
  const CurrentContext current(context_);
  CallDriver("cuMemcpyDtoH_v2", static_cast<void*>(host.data()), reinterpret_cast<DevicePointer>(address_),
             host.size());
}

void GpuMemory::CopyFrom(std::span<const std::byte> host) const {
  const CurrentContext current(context_);
  CallDriver("cuMemcpyHtoD_v2", reinterpret_cast<DevicePointer>(address_), static_cast<const void*>(host.data()),
             host.size());
  // A copy from pageable memory may return before it has reached the GPU.
  CallDriver("cuStreamSynchronize", static_cast<void*>(nullptr));
}

}  // namespace aftermath::client
