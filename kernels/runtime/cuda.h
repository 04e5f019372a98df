// Owners of CUDA resources, usable without CUDA's headers. In a build without CUDA, or on a machine without a driver,
// they throw an Error that says so.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "kernels/core/cuda_context.h"
#include "kernels/runtime/readback.h"

struct CUevent_st;

namespace aftermath {

struct GpuInfo {
  std::string name;
  int compute_capability = 0;
};

// Makes a GPU the calling thread's, and checks that it can run the kernels.
GpuInfo OpenGpu(int ordinal);
// Makes a GPU that another thread has opened the calling thread's too.
void UseGpu(int ordinal);
// Has a cache miss fetch 32 bytes instead of 64, which spares scattered samples a seventh of their reads. It holds for
// all of this process's work on the calling thread's GPU, so it is left to a program that owns that.
void PreferSmallFetches();

// A block of uninitialised memory.
class Memory {
 public:
  Memory() = default;
  static Memory Host(size_t bytes);
  static Memory Pinned(size_t bytes);
  static Memory OnGpu(size_t bytes);

  [[nodiscard]] std::byte* data() const { return data_.get(); }
  [[nodiscard]] std::span<std::byte> span() const { return {data_.get(), bytes_}; }

 private:
  using Release = std::function<void(void*)>;

  Memory(void* data, size_t bytes, Release release)
      : data_(static_cast<std::byte*>(data), std::move(release)), bytes_(bytes) {}

  std::unique_ptr<std::byte, Release> data_;
  size_t bytes_ = 0;
};

// A stream on the calling thread's GPU, with the report and zeroed memory of the one request that it runs at a time.
class CudaStream {
 public:
  // The blocks of an urgent stream's kernels are scheduled before those of others that are still waiting.
  enum class Priority : uint8_t { kNormal, kUrgent };

  explicit CudaStream(Priority priority);
  CudaStream() : CudaStream(Priority::kNormal) {}

  [[nodiscard]] const CudaContext& context() const { return context_; }
  [[nodiscard]] Report* device_report() const { return &device_parcel()->report; }

  // Enqueues a copy between any two kinds of memory.
  void Copy(void* to, const void* from, size_t bytes) const;
  void Wait() const;
  // Waits for all that is enqueued, and returns what the kernels reported. Of long waits, only one takes a core.
  [[nodiscard]] Report WaitForReport(const InlineOutputs& enclosures = {}) const;
  // Enqueues the clearing of the report and the zeroed memory.
  void Reset() const;
  // Waits, and is false if a fault has left the GPU unusable to this process.
  [[nodiscard]] bool Works() const;

 private:
  [[nodiscard]] HostReadback* device_parcel() const {
    return reinterpret_cast<HostReadback*>(zeroed_then_parcel_.data() + CudaContext::kZeroedBytes);
  }

  std::unique_ptr<CUstream_st, void (*)(CUstream_st*)> stream_{nullptr, nullptr};
  std::unique_ptr<CUevent_st, void (*)(CUevent_st*)> alarm_{nullptr, nullptr};
  Memory zeroed_then_parcel_;
  Memory host_parcel_;
  CudaContext context_;
};

}  // namespace aftermath
