#include "kernels/runtime/cuda.h"

#include <sys/mman.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <mutex>
#include <new>

#include "kernels/core/fail.h"
#include "kernels/core/workspace.h"

#if AFTERMATH_CUDA
#include <cuda_runtime_api.h>

#include "kernels/core/cuda_check.h"
#endif

namespace aftermath {

Memory Memory::Host(size_t bytes) {
  // Huge pages are far quicker to fault in, and to scan. In malloc's heap they would outlast the block, and split it
  // up.
  constexpr size_t kHugePage = size_t{2} << 20;
  if (bytes < 2 * kHugePage) {
    void* data = std::aligned_alloc(Carver::kAlignment, RoundUp(bytes + 1, Carver::kAlignment));
    if (data == nullptr) throw std::bad_alloc();
    return {data, bytes, std::free};
  }
  const size_t mapped = RoundUp(bytes, kHugePage);
  void* data = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) throw std::bad_alloc();
  madvise(data, bytes, MADV_HUGEPAGE);
  return {data, bytes, [mapped](void* block) { munmap(block, mapped); }};
}

#if AFTERMATH_CUDA

namespace {

constexpr int kOldestComputeCapability = 75;

int Attribute(cudaDeviceAttr attribute) {
  int ordinal = 0;
  int value = 0;
  CheckCuda(cudaGetDevice(&ordinal));
  CheckCuda(cudaDeviceGetAttribute(&value, attribute, ordinal));
  return value;
}

int ComputeCapability() {
  return Attribute(cudaDevAttrComputeCapabilityMajor) * 10 + Attribute(cudaDevAttrComputeCapabilityMinor);
}

}  // namespace

void UseGpu(int ordinal) { CheckCuda(cudaSetDevice(ordinal)); }

void PreferSmallFetches() { CheckCuda(cudaDeviceSetLimit(cudaLimitMaxL2FetchGranularity, 32)); }

GpuInfo OpenGpu(int ordinal) {
  int driver = 0;
  CheckCuda(cudaDriverGetVersion(&driver));
  if (driver == 0) throw Error(ErrorCode::kDeviceFailure, "no NVIDIA driver is installed");
  UseGpu(ordinal);
  cudaDeviceProp properties{};
  CheckCuda(cudaGetDeviceProperties(&properties, ordinal));
  GpuInfo info{properties.name, ComputeCapability()};
  if (info.compute_capability < kOldestComputeCapability) {
    throw Error(ErrorCode::kDeviceFailure, fmt::format("{} is sm_{}, and the kernels need sm_{} or later", info.name,
                                                       info.compute_capability, kOldestComputeCapability));
  }
  return info;
}

Memory Memory::Pinned(size_t bytes) {
  void* data = nullptr;
  CheckCuda(cudaMallocHost(&data, bytes));
  return {data, bytes, [](void* memory) { cudaFreeHost(memory); }};
}

Memory Memory::OnGpu(size_t bytes) {
  void* data = nullptr;
  CheckCuda(cudaMalloc(&data, bytes));
  return {data, bytes, [](void* memory) { cudaFree(memory); }};
}

CudaStream::CudaStream(Priority priority)
    : zeroed_then_parcel_(Memory::OnGpu(CudaContext::kZeroedBytes + sizeof(HostReadback))),
      host_parcel_(Memory::Pinned(sizeof(HostReadback))) {
  CheckCuda(
      cudaStreamCreateWithPriority(&context_.stream, cudaStreamNonBlocking, priority == Priority::kUrgent ? -1 : 0));
  stream_ = {context_.stream, [](cudaStream_t stream) { cudaStreamDestroy(stream); }};
  cudaEvent_t alarm = nullptr;
  CheckCuda(cudaEventCreateWithFlags(&alarm, cudaEventBlockingSync | cudaEventDisableTiming));
  alarm_ = {alarm, [](cudaEvent_t event) { cudaEventDestroy(event); }};
  context_.zeroed = zeroed_then_parcel_.data();
  context_.multiprocessors = Attribute(cudaDevAttrMultiProcessorCount);
  context_.compute_capability = ComputeCapability();
  context_.shared_bytes_per_block = Attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  Reset();
}

void CudaStream::Copy(void* to, const void* from, size_t bytes) const {
  if (bytes > 0) CheckCuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, context_.stream));
}

void CudaStream::Wait() const { CheckCuda(cudaStreamSynchronize(context_.stream)); }

// CUDA's own wait spins to the end, and polling it would take a lock that other threads' launches need. After a while
// all waiters but one sleep: they free their cores, and a lone request still need not be woken.
Report CudaStream::WaitForReport(const InlineOutputs& enclosures) const {
  constexpr auto kLongestSpin = std::chrono::microseconds(500);
  static std::mutex lone_spinner;
  auto& parcel = *reinterpret_cast<HostReadback*>(host_parcel_.data());
  const std::atomic_ref arrived(parcel.arrived);
  arrived = 0;
  EnqueueSend(device_parcel(), &parcel, enclosures, context_);
  const auto bedtime = std::chrono::steady_clock::now() + kLongestSpin;
  while (std::chrono::steady_clock::now() < bedtime) {
    if (arrived != 0) return parcel.report;
  }
  const std::unique_lock spinning(lone_spinner, std::try_to_lock);
  if (!spinning) {
    CheckCuda(cudaEventRecord(alarm_.get(), context_.stream));
    CheckCuda(cudaEventSynchronize(alarm_.get()));
  }
  Wait();
  return parcel.report;
}

bool CudaStream::Works() const { return cudaStreamSynchronize(context_.stream) == cudaSuccess; }

void CudaStream::Reset() const {
  CheckCuda(cudaMemsetAsync(zeroed_then_parcel_.data(), 0, zeroed_then_parcel_.span().size(), context_.stream));
}

#else

namespace {
[[noreturn]] void NoCuda() { throw Error(ErrorCode::kDeviceFailure, "this build has no CUDA back end"); }
}  // namespace

void UseGpu(int /*ordinal*/) { NoCuda(); }
void PreferSmallFetches() { NoCuda(); }
GpuInfo OpenGpu(int /*ordinal*/) { NoCuda(); }
Memory Memory::Pinned(size_t /*bytes*/) { NoCuda(); }
Memory Memory::OnGpu(size_t /*bytes*/) { NoCuda(); }
CudaStream::CudaStream(Priority /*priority*/) { NoCuda(); }
bool CudaStream::Works() const { NoCuda(); }
void CudaStream::Copy(void* /*to*/, const void* /*from*/, size_t /*bytes*/) const { NoCuda(); }
void CudaStream::Wait() const { NoCuda(); }
Report CudaStream::WaitForReport(const InlineOutputs& /*enclosures*/) const { NoCuda(); }
void CudaStream::Reset() const { NoCuda(); }

#endif

}  // namespace aftermath
