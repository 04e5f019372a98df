#include "server/pipeline/regions/gpu_memory.h"

#include "kernels/core/fail.h"
#include "server/pipeline/lost_device.h"

#if AFTERMATH_CUDA
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstring>

#include "kernels/core/cuda_check.h"
#endif

namespace aftermath::server {

#if AFTERMATH_CUDA

namespace {

class CudaRegion final : public Region {
 public:
  CudaRegion(std::shared_ptr<void> allocation, ByteRange range) : allocation_(std::move(allocation)), range_(range) {}

  [[nodiscard]] Device location() const override { return Device::kCuda; }
  [[nodiscard]] std::span<std::byte> bytes() const override {
    return {static_cast<std::byte*>(allocation_.get()) + range_.offset, range_.size};
  }

 private:
  std::shared_ptr<void> allocation_;
  ByteRange range_;
};

// Only the driver's API gives an allocation's size. The function is looked up at run time, because the server must
// start on a machine without a driver.
size_t AllocationSize(void* allocation) {
  constexpr const char* kName = "cuMemGetAddressRange";
  void* function = nullptr;
#if CUDART_VERSION >= 12050  // CUDA 12.5 added this lookup, and 13.0 deprecated the other.
  constexpr int kApiVersion = 12000;
  CheckCuda(cudaGetDriverEntryPointByVersion(kName, &function, kApiVersion, cudaEnableDefault));
#else
  CheckCuda(cudaGetDriverEntryPoint(kName, &function, cudaEnableDefault));
#endif
  CUdeviceptr base = 0;
  size_t size = 0;
  const auto start = reinterpret_cast<CUdeviceptr>(allocation);
  if (reinterpret_cast<decltype(&cuMemGetAddressRange)>(function)(&base, &size, start) != CUDA_SUCCESS) return 0;
  return base + size - start;
}

// Clears CUDA's last error, which would otherwise be reported by this thread's next launch.
bool Succeeded(cudaError_t error) {
  if (error != cudaSuccess) cudaGetLastError();
  return error == cudaSuccess;
}

}  // namespace

std::shared_ptr<void> TryToPin(std::span<std::byte> memory) {
  if (!Succeeded(cudaHostRegister(memory.data(), memory.size(), cudaHostRegisterDefault))) return nullptr;
  return {memory.data(), [](void* pinned) { Succeeded(cudaHostUnregister(pinned)); }};
}

std::unique_ptr<Region> OpenCudaHandle(std::string_view handle, ByteRange range, int gpu) {
  cudaIpcMemHandle_t ipc_handle;
  if (handle.size() != sizeof(ipc_handle)) {
    throw Invalid("cuda_handle: got {} bytes; expected {}", handle.size(), sizeof(ipc_handle));
  }
  std::memcpy(&ipc_handle, handle.data(), sizeof(ipc_handle));
  void* start = nullptr;
  if (const cudaError_t error = cudaIpcOpenMemHandle(&start, ipc_handle, cudaIpcMemLazyEnablePeerAccess);
      !Succeeded(error)) {
    // Nothing runs on the default stream, so it fails only once a fault has spoilt the context.
    if (!Succeeded(cudaStreamSynchronize(nullptr))) throw DeviceIsLost();
    throw Invalid("cuda_handle: cannot be opened ({}); expected that of a live allocation on the server's GPU",
                  cudaGetErrorString(error));
  }
  std::shared_ptr<void> allocation(start, [](void* opened) { Succeeded(cudaIpcCloseMemHandle(opened)); });
  cudaPointerAttributes attributes{};
  CheckCuda(cudaPointerGetAttributes(&attributes, start));
  if (attributes.device != gpu) throw Invalid("cuda_handle: is on cuda:{}; expected cuda:{}", attributes.device, gpu);
  return std::make_unique<CudaRegion>(std::move(allocation), range.Within(AllocationSize(start), "cuda_handle"));
}

#else

std::shared_ptr<void> TryToPin(std::span<std::byte> /*memory*/) { return nullptr; }

std::unique_ptr<Region> OpenCudaHandle(std::string_view /*handle*/, ByteRange /*range*/, int /*gpu*/) {
  throw Invalid("cuda_handle: this build has no CUDA back end");
}

#endif

}  // namespace aftermath::server
