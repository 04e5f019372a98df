#include "bench/native/request.h"

#include <algorithm>
#include <chrono>
#include <utility>

namespace aftermath::bench {

Request::Request(std::string_view name, const Target& target)
    : operator_(FindOperator(name)), target_(target), workers_(target.threads) {
  if (target.device == Device::kCuda) stream_.emplace();
}

void Request::Set(std::string_view name, Parameter value) { arguments_.Set(name, std::move(value)); }

void Request::SetInput(std::string_view name, TensorView tensor) {
  if (stream_ && tensor.bytes() > 0) {
    std::byte* copy = inputs_.emplace_back(Memory::OnGpu(tensor.bytes())).data();
    stream_->Copy(copy, tensor.data, tensor.bytes());
    stream_->Wait();
    tensor.data = copy;
    tensor.location = Device::kCuda;
  }
  arguments_.SetInput(name, tensor);
}

Job Request::NewJob() const { return Job(operator_.MakePlan(arguments_, target_)); }

void Request::Place(Job& job) {
  job.Place({host_.Grow(job.memory_needs().host_bytes, stream_ ? Memory::Pinned : Memory::Host),
             device_.Grow(job.memory_needs().device_bytes, Memory::OnGpu)});
}

bool Request::Attempt(Job& job) {
  Place(job);
  return job.Run({stream_ ? &*stream_ : nullptr, &workers_}, {});
}

const std::vector<Result>& Request::Run() {
  Job job = NewJob();
  for (enlargements_ = 0; !Attempt(job);) ++enlargements_;
  return results_ = job.results();
}

double Request::TimeOnCpu() {
  const auto start = std::chrono::steady_clock::now();
  Run();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

#if AFTERMATH_CUDA

double Request::TimeOnGpu(const Stopwatch& stopwatch) {
  if (!stream_) throw Error(ErrorCode::kInvalidArgument, "the request is not on the GPU");
  const CudaStream& stream = *stream_;
  const CudaContext& context = stream.context();
  Job job = NewJob();
  stopwatch.Start(context.stream);
  for (int i = 0; i < enlargements_; ++i) Attempt(job);

  // The last attempt does what Job::Run does, but for fetching the results.
  Place(job);
  Buffers buffers = job.buffers();
  buffers.report = stream.device_report();
  const auto constants = job.plan().constants();
  std::ranges::copy(constants, constants_.Grow(constants.size(), Memory::Pinned));
  stream.Upload(const_cast<std::byte*>(buffers.constants), constants_.data(), constants.size());
  int round = 0;
  for (;; ++round) {
    job.plan().Enqueue(buffers, context, round);
    stopwatch.Stop(context.stream);
    const Report report = stream.WaitForReport();
    if (report.stopped()) throw Error(ErrorCode::kDeviceFailure, "a repeated run ended unlike the first");
    if (!report.continues_after(round)) break;
  }
  if (round > 0) {
    stream.Reset();
    stopwatch.Stop(context.stream);
  }
  return stopwatch.Microseconds();
}

#endif

}  // namespace aftermath::bench
