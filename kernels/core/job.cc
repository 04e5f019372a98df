#include "kernels/core/job.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "kernels/core/fail.h"
#include "kernels/core/workspace.h"

namespace aftermath {
namespace {

// Outputs up to this size come back whole with the report, unused rows too, which saves a second wait.
constexpr size_t kEagerDownloadBytes = 256 << 10;
// Data that stays put needs a few attempts at most.
constexpr int kMaxAttempts = 16;

}  // namespace

Job::Job(std::unique_ptr<Plan> plan) : plan_(std::move(plan)) { LayOut(); }

bool Job::UsedInPlace(const Input& input) const {
  return input.data != nullptr && input.location == plan_->target().device &&
         reinterpret_cast<uintptr_t>(input.data) % Buffers::kAlignment == 0;
}

void Job::LayOut() {
  Carver carver;
  const auto take = [&](size_t bytes) {
    const size_t offset = carver.bytes();
    carver.Take<std::byte>(static_cast<int64_t>(bytes));
    return offset;
  };
  layout_ = {};
  size_t bytes_in_place = 0;
  for (const Input& input : plan_->inputs()) {
    layout_.inputs.push_back(take(UsedInPlace(input) ? 0 : input.bytes()));
    if (UsedInPlace(input)) bytes_in_place += input.bytes();
  }
  layout_.constants = take(plan_->constants().size());
  layout_.outputs_start = carver.bytes();
  outputs_ = plan_->outputs();
  for (const Output& output : outputs_) layout_.outputs.push_back(take(output.bytes()));
  layout_.workspace = take(plan_->workspace_bytes());

  const Target& target = plan_->target();
  if (std::cmp_greater(carver.bytes() + bytes_in_place, target.limits.request_bytes)) {
    throw Exhausted(
        "the inputs, outputs and workspace need {} bytes, past the limit of {} for a request; "
        "--max-request-bytes raises it",
        carver.bytes() + bytes_in_place, target.limits.request_bytes);
  }
  footprint_ =
      target.device == Device::kCpu ? Footprint{carver.bytes(), 0} : Footprint{layout_.workspace, carver.bytes()};
}

void Job::Place(const Arena& arena) {
  arena_ = arena;
  std::byte* base = plan_->target().device == Device::kCpu ? arena.host : arena.device;
  buffers_ = {{}, {}, base + layout_.constants, base + layout_.workspace, &report_};
  for (const Input& input : plan_->inputs()) {
    buffers_.inputs.push_back(UsedInPlace(input) ? input.data : base + layout_.inputs[input.index]);
  }
  for (const size_t offset : layout_.outputs) buffers_.outputs.push_back(base + offset);
  std::ranges::copy(plan_->constants(), arena.host + layout_.constants);
}

std::span<std::byte> Job::Staging(const Input& input) const {
  return {arena_.host + layout_.inputs[input.index], input.bytes()};
}

bool Job::Run(const Engine& engine, const Checkpoint& checkpoint) {
  const bool on_gpu = plan_->target().device == Device::kCuda;
  if (on_gpu) {
    try {
      RunOnGpu(*engine.stream, checkpoint);
    } catch (...) {
      engine.stream->Reset();
      engine.stream->Wait();
      throw;
    }
  } else {
    RunOnCpu(engine.workers, checkpoint);
  }

  if (report_.demanding()) {
    if (++attempts_ == kMaxAttempts) throw Invalid("the inputs kept changing while the request ran");
    plan_->Enlarge(report_);
    LayOut();
    return false;
  }
  if (report_.failed()) {
    throw plan_->Explain(report_.fault(), [&](const Input& input, int64_t position) {
      return Quote(input, position, on_gpu ? engine.stream : nullptr);
    });
  }
  return true;
}

void Job::RunOnCpu(Workers* workers, const Checkpoint& checkpoint) {
  for (const Input& input : plan_->inputs()) {
    if (input.location != Device::kCpu) throw Invalid("{}: is in GPU memory; expected host memory", input.name);
    if (input.data != nullptr && !UsedInPlace(input)) std::memcpy(Staging(input).data(), input.data, input.bytes());
  }
  report_ = {};
  plan_->RunOnCpu(buffers_, CpuContext(workers, plan_->target().threads, checkpoint));
}

void Job::Upload(const CudaStream& stream) const {
  // Staged neighbours travel in one copy.
  size_t staged_from = 0;
  const auto copy_staged = [&](size_t end) {
    if (end > staged_from) stream.Copy(arena_.device + staged_from, arena_.host + staged_from, end - staged_from);
  };
  for (const Input& input : plan_->inputs()) {
    if (input.data == nullptr || UsedInPlace(input)) continue;
    const size_t offset = layout_.inputs[input.index];
    copy_staged(offset);
    stream.Copy(arena_.device + offset, input.data, input.bytes());
    staged_from = RoundUp(offset + input.bytes(), Carver::kAlignment);
  }
  copy_staged(layout_.outputs_start);
}

void Job::RunOnGpu(const CudaStream& stream, const Checkpoint& checkpoint) {
  buffers_.report = stream.device_report();
  Upload(stream);

  const auto download = [&](size_t offset, size_t bytes) {
    stream.Copy(arena_.host + offset, arena_.device + offset, bytes);
  };
  const size_t output_bytes = layout_.workspace - layout_.outputs_start;
  const bool eager = arena_.host_is_pinned && output_bytes <= kEagerDownloadBytes;
  int round = 0;
  for (;; ++round) {
    if (checkpoint) checkpoint();
    plan_->Enqueue(buffers_, stream.context(), round);
    if (eager) download(layout_.outputs_start, output_bytes);
    report_ = stream.WaitForReport();
    if (report_.stopped() || !report_.continues_after(round)) break;
  }
  if (report_.stopped() || round > 0) stream.Reset();
  if (report_.stopped() || eager) return;

  const std::vector<Result> filled = results();
  for (size_t i = 0; i < filled.size(); ++i) download(layout_.outputs[i], filled[i].bytes());
  stream.Wait();
}

std::vector<Result> Job::results() const {
  std::vector<Result> results;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Output& output = outputs_[i];
    Result result{{output.dtype, output.capacity, arena_.host + layout_.outputs[i]}, output.name, output.label_map};
    if (output.row_counter != Output::kFixedSize) result.shape[0] = report_.rows(output.row_counter);
    results.push_back(result);
  }
  return results;
}

std::string Job::Quote(const Input& input, int64_t position, const CudaStream* stream) const {
  alignas(int64_t) std::byte storage[sizeof(int64_t)] = {};
  const std::byte* element = buffers_[input].As<std::byte>() + position * SizeOf(input.dtype);
  if (stream != nullptr) {
    stream->Copy(storage, element, SizeOf(input.dtype));
    stream->Wait();
  } else {
    std::memcpy(storage, element, SizeOf(input.dtype));
  }
  const AnyArray value{storage, input.dtype};
  std::string text = IsFloat(input.dtype) ? fmt::to_string(value.Float(0)) : fmt::to_string(value.Integer(0));
  if (IsFloat(input.dtype) && IsNan(value.Float(0))) text = "NaN";
  return fmt::format("{}{}: got {}", input.name, input.shape.Unravel(position), text);
}

}  // namespace aftermath
