#include "kernels/runtime/job.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "kernels/core/fail.h"
#include "kernels/core/workspace.h"
#include "kernels/runtime/tuning.h"

namespace aftermath {
namespace {

// Unless someone changes the inputs while the job runs, it needs a few attempts at most.
constexpr int kMaxAttempts = 16;

void CheckRoom(const Destination& destination, size_t bytes) {
  if (bytes <= destination.bytes.size()) return;
  throw Invalid("{}: the output needs {} bytes; got a place of {}", destination.output, bytes,
                destination.bytes.size());
}

// One core copies far slower than several can scan.
void CopyInPieces(const std::byte* from, std::span<std::byte> to, const CpuContext& context) {
  constexpr size_t kPieceBytes = 1 << 20;
  context.ForEach(static_cast<int64_t>(CeilDiv(to.size(), kPieceBytes)), [&](int64_t piece, int /*thread*/) {
    const size_t start = piece * kPieceBytes;
    std::memcpy(&to[start], from + start, std::min(kPieceBytes, to.size() - start));
  });
}

}  // namespace

Job::Job(std::unique_ptr<Plan> plan, std::vector<Destination> destinations) : plan_(std::move(plan)) {
  LayOut();
  for (Destination& destination : destinations) SendTo(std::move(destination));
}

void Job::SendTo(Destination destination) {
  const auto output = std::ranges::find(outputs_, destination.output, &Output::name);
  if (output == outputs_.end()) throw Invalid("{:?}: this request has no such output", destination.output);
  if (output->row_counter == Output::kFixedSize) CheckRoom(destination, output->bytes());
  destinations_.push_back(std::move(destination));
}

const Destination* Job::DestinationOf(std::string_view output) const {
  const auto found = std::ranges::find(destinations_, output, &Destination::output);
  return found == destinations_.end() ? nullptr : &*found;
}

void Job::WriteInPlace(size_t output, void* memory) {
  in_place_.at(output) = memory;
  LayOut();
}

void Job::LayOut() {
  outputs_ = plan_->outputs();
  in_place_.resize(outputs_.size());
  layout_ = Layout(*plan_, outputs_, in_place_);
  memory_needs_ = plan_->target().device == Device::kCpu
                      ? MemoryNeeds{layout_.end, 0}
                      : MemoryNeeds{std::max(layout_.workspace, Carver::kAlignment), layout_.end};
}

void Job::Place(const Arena& arena) {
  arena_ = arena;
  staged_runs_.assign(plan_->inputs().size(), 0);
  found_runs_.assign(outputs_.size(), 0);
  buffers_ =
      layout_.Bind(*plan_, outputs_, in_place_, plan_->target().device == Device::kCpu ? arena.host : arena.device);
  buffers_.report = &report_;
  std::ranges::copy(plan_->constants(), arena.host + layout_.constants);
}

std::span<std::byte> Job::Staging(const Input& input) const {
  return {arena_.host + layout_.input_offsets[input.index], input.bytes()};
}

bool Job::Run(const Processors& processors, const Checkpoint& checkpoint) {
  const bool on_gpu = plan_->target().device == Device::kCuda;
  if (on_gpu && processors.stream == nullptr) throw Invalid("a plan for the GPU needs a stream; got none");
  try {
    on_gpu ? RunOnGpu(processors, checkpoint) : RunOnCpu(processors, checkpoint);
    if (!report_.stopped()) Deliver(processors.stream);
  } catch (...) {
    if (on_gpu) {
      processors.stream->Reset();
      processors.stream->Wait();
    }
    throw;
  }

  if (report_.overflowed()) {
    if (++attempts_ == kMaxAttempts) throw Invalid("the inputs kept changing while the request ran");
    plan_->Enlarge(report_);
    LayOut();
    return false;
  }
  if (report_.failed()) {
    throw plan_->Explain(report_.fault(), [&](const Input& input, int64_t position) {
      return Quote(input, position, on_gpu ? processors.stream : nullptr);
    });
  }
  return true;
}

void Job::RunOnCpu(const Processors& processors, const Checkpoint& checkpoint) {
  const CpuContext context(processors.workers, plan_->target().threads, checkpoint);
  for (const Input& input : plan_->inputs()) {
    if (input.data == nullptr || IsReadInPlace(input, Device::kCpu)) continue;
    if (input.location == Device::kCpu) {
      CopyInPieces(static_cast<const std::byte*>(input.data), Staging(input), context);
      continue;
    }
    if (processors.stream == nullptr) throw Invalid("{}: is in GPU memory; expected host memory", input.name);
    processors.stream->Copy(Staging(input).data(), input.data, input.bytes());
    processors.stream->Wait();
  }
  report_ = {};
  plan_->RunOnCpu(buffers_, context);
}

void Job::Upload(const CudaStream& stream) const {
  // Staged neighbours travel in one copy.
  size_t staged_from = 0;
  const auto upload_staged = [&](size_t end) {
    if (end > staged_from) stream.Upload(arena_.device + staged_from, arena_.host + staged_from, end - staged_from);
  };
  for (const Input& input : plan_->inputs()) {
    const bool as_runs = staged_runs_[input.index] > 0;
    if (!as_runs && (input.data == nullptr || IsReadInPlace(input, Device::kCuda))) continue;
    const size_t offset = layout_.input_offsets[input.index];
    upload_staged(offset);
    if (as_runs) {
      UploadRuns(input, stream);
    } else if (input.location == Device::kCpu) {
      stream.Upload(arena_.device + offset, static_cast<const std::byte*>(input.data), input.bytes());
    } else {
      stream.Copy(arena_.device + offset, input.data, input.bytes());
    }
    staged_from = RoundUp(offset + input.bytes(), Carver::kAlignment);
  }
  upload_staged(layout_.outputs_start);
}

// Room for rows does not count where they stay in the arena, since only those in use are sent.
bool Job::SendsOutputsInline() const {
  size_t bytes = 0;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Output& output = outputs_[i];
    if (in_place_[i] != nullptr) continue;
    if (output.row_counter == Output::kFixedSize || DestinationOf(output.name) != nullptr) bytes += output.bytes();
  }
  return arena_.host_is_pinned && std::cmp_less_equal(bytes, tuning::most_inline_bytes()) &&
         outputs_.size() <= InlineOutputs::kMost;
}

InlineOutputs Job::ListInlineOutputs() const {
  InlineOutputs list;
  if (!SendsOutputsInline()) return list;
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Output& output = outputs_[i];
    if (in_place_[i] != nullptr || output.bytes() == 0) continue;
    const size_t offset = layout_.output_offsets[i];
    const size_t row_bytes = output.row_counter == Output::kFixedSize ? 0 : output.bytes() / output.capacity[0];
    list.items[list.count++] = {arena_.device + offset, arena_.host + offset, output.bytes(), row_bytes,
                                output.row_counter};
  }
  return list;
}

void Job::RunOnGpu(const Processors& processors, const Checkpoint& checkpoint) {
  const CudaStream& stream = *processors.stream;
  buffers_.report = stream.device_report();
  Upload(stream);
  InlineOutputs inline_outputs = ListInlineOutputs();
  int round = 0;
  for (;; ++round) {
    if (checkpoint) checkpoint();
    plan_->Enqueue(buffers_, stream.context(), round);
    if (processors.on_enqueued) processors.on_enqueued();
    inline_outputs.round = round;
    report_ = stream.WaitForReport(inline_outputs);
    if (report_.stopped() || !report_.continues_after(round)) break;
  }
  const bool is_clean = !report_.stopped() && round == 0;
  if (report_.failed() && !report_.overflowed() && plan_->Resume(report_, buffers_, stream.context(), checkpoint)) {
    if (processors.on_enqueued) processors.on_enqueued();
    inline_outputs.round = INT32_MAX;
    report_ = stream.WaitForReport(inline_outputs);
  }
  if (!is_clean) stream.Reset();
}

// Kernels never write to a destination themselves: they may read their outputs back, and its owner could change them.
void Job::Deliver(const CudaStream* stream) {
  const bool on_host = plan_->target().device == Device::kCpu || SendsOutputsInline();
  if (on_host && destinations_.empty()) return;
  const std::vector<Result> filled = results();
  for (const Result& result : filled) {
    if (const Destination* destination = DestinationOf(result.name)) CheckRoom(*destination, result.bytes());
  }
  bool enqueued = false;
  for (size_t i = 0; i < filled.size(); ++i) {
    if (in_place_[i] != nullptr) continue;
    const Destination* destination = DestinationOf(filled[i].name);
    std::byte* host = arena_.host + layout_.output_offsets[i];
    if (!on_host && destination == nullptr && DownloadRuns(i, filled[i], *stream)) {
      enqueued = true;
    } else if (!on_host || (destination != nullptr && destination->location == Device::kCuda)) {
      if (stream == nullptr) throw Invalid("{}: its place is in GPU memory; expected host memory", filled[i].name);
      stream->Copy(destination != nullptr ? destination->bytes.data() : host, buffers_.outputs[outputs_[i].index],
                   filled[i].bytes());
      enqueued = true;
    } else if (destination != nullptr) {
      std::copy_n(host, filled[i].bytes(), destination->bytes.data());
    }
  }
  if (enqueued) stream->Wait();
}

std::vector<Result> Job::results() const {
  std::vector<Result> results;
  results.reserve(outputs_.size());
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Output& output = outputs_[i];
    Result result{{output.dtype, output.capacity, arena_.host + layout_.output_offsets[i]},
                  output.name,
                  output.kind == OutputKind::kLabelMap};
    if (output.row_counter != Output::kFixedSize) result.shape[0] = report_.rows(output.row_counter);
    result.runs = {static_cast<const LabelRun*>(result.data), static_cast<size_t>(found_runs_[i])};
    if (!result.runs.empty() || in_place_[i] != nullptr || DestinationOf(output.name) != nullptr) result.data = nullptr;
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
  if (input.dtype == DType::kInt8) text = fmt::to_string(int{*value.As<int8_t>()});
  if (IsFloat(input.dtype) && IsNan(value.Float(0))) text = "NaN";
  return fmt::format("{}{}: got {}", input.name, input.shape.Unravel(position), text);
}

}  // namespace aftermath
