#include "kernels/runtime/stream.h"

#include <atomic>
#include <chrono>
#include <mutex>

#include "kernels/core/fail.h"
#include "kernels/runtime/transfers.h"
#include "kernels/runtime/tuning.h"

#if AFTERMATH_CUDA
#include "kernels/core/cuda_check.h"
#endif

namespace aftermath {

#if AFTERMATH_CUDA

namespace {

// How long a thread polls for the report before it leaves the waiting to CUDA. A borrowed stream may first have to
// finish the caller's model.
constexpr auto kPollOwnStream = std::chrono::microseconds(500);
constexpr auto kPollBorrowedStream = std::chrono::microseconds(50'000);

}  // namespace

CudaStream::CudaStream(Priority priority) : context_(ContextForCurrentGpu()) {
  CheckCuda(
      cudaStreamCreateWithPriority(&context_.stream, cudaStreamNonBlocking, priority == Priority::kUrgent ? -1 : 0));
  owned_stream_ = {context_.stream, [](cudaStream_t stream) { cudaStreamDestroy(stream); }};
  Prepare();
}

CudaStream::CudaStream(CUstream_st* borrowed) : context_(ContextForCurrentGpu()) {
  Borrow(borrowed);
  Prepare();
}

void CudaStream::Prepare() {
  zeroed_then_readback_ = Memory::OnGpu(CudaContext::kZeroedBytes + sizeof(HostReadback));
  host_readback_ = Memory::Pinned(sizeof(HostReadback));
  context_.zeroed = zeroed_then_readback_.data();
  cudaEvent_t event = nullptr;
  CheckCuda(cudaEventCreateWithFlags(&event, cudaEventBlockingSync | cudaEventDisableTiming));
  blocking_event_ = {event, [](cudaEvent_t event) { cudaEventDestroy(event); }};
  Reset();
}

void CudaStream::Copy(void* to, const void* from, size_t bytes) const {
  if (bytes > 0) EnqueueCopy(to, from, bytes, context_);
}

void CudaStream::Upload(std::byte* to, const std::byte* from, size_t bytes) const {
  if (static_cast<int64_t>(bytes) > tuning::most_bytes_by_value()) return Copy(to, from, bytes);
  EnqueueUploadByValue(to, {from, bytes}, context_);
}

void CudaStream::Wait() const { CheckCuda(cudaStreamSynchronize(context_.stream)); }

// Polling a word in pinned memory notices the end sooner than CUDA's wait, and takes none of the locks that other
// threads' launches need. In a long wait all threads but one sleep, which frees their cores.
Report CudaStream::WaitForReport(const InlineOutputs& outputs) const {
  static std::mutex only_spinning_thread;
  auto& readback = *reinterpret_cast<HostReadback*>(host_readback_.data());
  const std::atomic_ref arrived(readback.arrived);
  arrived = 0;
  EnqueueReadback(device_readback(), &readback, outputs, context_);
  const auto stop_polling = std::chrono::steady_clock::now() + (owned_stream_ ? kPollOwnStream : kPollBorrowedStream);
  while (std::chrono::steady_clock::now() < stop_polling) {
    if (arrived != 0) return readback.report;
  }
  const std::unique_lock spinning(only_spinning_thread, std::try_to_lock);
  if (!spinning) {
    CheckCuda(cudaEventRecord(blocking_event_.get(), context_.stream));
    CheckCuda(cudaEventSynchronize(blocking_event_.get()));
  }
  Wait();
  return readback.report;
}

void CudaStream::Reset() const {
  CheckCuda(cudaMemsetAsync(zeroed_then_readback_.data(), 0, zeroed_then_readback_.span().size(), context_.stream));
  if (!owned_stream_) Wait();  // The next request may come on another stream.
}

bool CudaStream::Works() const { return cudaStreamSynchronize(context_.stream) == cudaSuccess; }

void Download(std::span<std::byte> to, const void* from, CUstream_st* stream) {
  EnqueueCopy(to.data(), from, to.size(), {.stream = stream});
  CheckCuda(cudaStreamSynchronize(stream));
}

bool IsCapturing(CUstream_st* stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  CheckCuda(cudaStreamIsCapturing(stream, &status));
  return status != cudaStreamCaptureStatusNone;
}

#else

CudaStream::CudaStream(Priority /*priority*/) { throw NoCuda(); }
CudaStream::CudaStream(CUstream_st* /*borrowed*/) { throw NoCuda(); }
void CudaStream::Copy(void* /*to*/, const void* /*from*/, size_t /*bytes*/) const { throw NoCuda(); }
void CudaStream::Upload(std::byte* /*to*/, const std::byte* /*from*/, size_t /*bytes*/) const { throw NoCuda(); }
void CudaStream::Wait() const { throw NoCuda(); }
Report CudaStream::WaitForReport(const InlineOutputs& /*outputs*/) const { throw NoCuda(); }
void CudaStream::Reset() const { throw NoCuda(); }
bool CudaStream::Works() const { throw NoCuda(); }
void Download(std::span<std::byte> /*to*/, const void* /*from*/, CUstream_st* /*stream*/) { throw NoCuda(); }
bool IsCapturing(CUstream_st* /*stream*/) { throw NoCuda(); }

#endif

}  // namespace aftermath
