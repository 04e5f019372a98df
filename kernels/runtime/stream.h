#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "kernels/core/cuda_context.h"
#include "kernels/runtime/gpu.h"
#include "kernels/runtime/memory.h"
#include "kernels/runtime/readback.h"

struct CUevent_st;

namespace aftermath {

// A stream on the calling thread's GPU, with the report and zeroed memory of the one request that it runs at a time.
class CudaStream {
 public:
  // The blocks of an urgent stream's kernels are scheduled before those of others that are still waiting.
  enum class Priority : uint8_t { kNormal, kUrgent };

  explicit CudaStream(Priority priority);
  CudaStream() : CudaStream(Priority::kNormal) {}
  // Works on a stream that the caller owns.
  explicit CudaStream(CUstream_st* borrowed);

  // Changes the borrowed stream between requests.
  void Borrow(CUstream_st* stream) { context_.stream = stream; }

  [[nodiscard]] const CudaContext& context() const { return context_; }
  [[nodiscard]] Report* device_report() const { return &device_readback()->report; }

  // Enqueues a copy between any two kinds of memory.
  void Copy(void* to, const void* from, size_t bytes) const;
  // Enqueues a copy from the host to the GPU.
  void Upload(std::byte* to, const std::byte* from, size_t bytes) const;
  void Wait() const;
  // Waits for all that is enqueued, and returns what the kernels reported. Of long waits, only one takes a core.
  [[nodiscard]] Report WaitForReport(const InlineOutputs& outputs = {}) const;
  // Clears the report and the zeroed memory for the next request.
  void Reset() const;
  // Waits, and is false if a fault has left the GPU unusable to this process.
  [[nodiscard]] bool Works() const;

 private:
  void Prepare();
  [[nodiscard]] HostReadback* device_readback() const {
    return reinterpret_cast<HostReadback*>(zeroed_then_readback_.data() + CudaContext::kZeroedBytes);
  }

  std::unique_ptr<CUstream_st, void (*)(CUstream_st*)> owned_stream_{nullptr, nullptr};
  std::unique_ptr<CUevent_st, void (*)(CUevent_st*)> blocking_event_{nullptr, nullptr};
  Memory zeroed_then_readback_;
  Memory host_readback_;
  CudaContext context_;
};

// Copies from the calling thread's GPU once the stream's earlier work is done, and waits for the copy.
void Download(std::span<std::byte> to, const void* from, CUstream_st* stream);

// Whether a CUDA graph is being captured from the stream, which then cannot be waited for.
bool IsCapturing(CUstream_st* stream);

}  // namespace aftermath
