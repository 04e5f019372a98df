#include "kernels/core/fixed_size.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>
#include <vector>

#include "kernels/core/fail.h"
#include "kernels/core/registry.h"
#include "kernels/core/workspace.h"
#include "kernels/runtime/gpu.h"
#include "kernels/runtime/layout.h"
#include "kernels/runtime/padding.h"
#include "kernels/runtime/transfers.h"

namespace aftermath {
namespace {

static_assert(Status{Padding::kExact} == Status::kExact && Status{Padding::kRefused} == Status::kRefused &&
              Status{Padding::kOverflow} == Status::kOverflow);

// A host input travels as kernels' arguments, 2 KiB for each launch.
constexpr size_t kMostHostInputBytes = 64 << 10;
// The workspace holds the report, then the zeroed memory, then the plan's Layout.
constexpr size_t kReportBytes = RoundUp(sizeof(Report), Carver::kAlignment);

template <class Stored, class T>
void SetIfGiven(Arguments& arguments, std::string_view name, const std::optional<T>& value) {
  if (value) arguments.Set(name, Stored{*value});
}

void CheckLocation(const Input& input, Device device) {
  if (input.location == device || input.bytes() == 0) return;
  if (device == Device::kCpu) throw Invalid("{}: is in GPU memory; expected host memory", input.name);
  if (input.bytes() <= kMostHostInputBytes) return;
  throw Invalid("{}: {} bytes are in host memory; expected at most {}, or GPU memory", input.name, input.bytes(),
                kMostHostInputBytes);
}

}  // namespace

struct FixedSizeCall::State {
  explicit State(std::unique_ptr<Plan> made)
      : plan(std::move(made)), pass(plan->PrepareSinglePass()), planned(plan->outputs()) {
    for (const Input& input : plan->inputs()) CheckLocation(input, device());
    if (pass.counts != nullptr) {
      counts = std::ranges::find(planned, pass.counts->name, &aftermath::Output::name) - planned.begin();
    }
    // Any pointer tells the layout that an output needs no room.
    std::vector<void*> external;
    for (const aftermath::Output& output : planned) {
      outputs.push_back({output.name, output.dtype, FixedShape(output)});
      external.push_back(IsPadded(output) ? nullptr : this);
    }
    layout = Layout(*plan, planned, external);
    zeroed_bytes = device() == Device::kCuda ? RoundUp(pass.zeroed_bytes, Carver::kAlignment) : 0;
  }

  static bool IsPadded(const aftermath::Output& output) { return output.row_counter != aftermath::Output::kFixedSize; }
  [[nodiscard]] Device device() const { return plan->target().device; }
  [[nodiscard]] int images() const { return counts ? static_cast<int>(planned[*counts].capacity[0]) : 0; }

  [[nodiscard]] Shape FixedShape(const aftermath::Output& output) const {
    if (!IsPadded(output)) return output.capacity;
    if (!counts || output.row_counter != 0) {
      throw Invalid("{}: its size depends on the data, so only the form that waits can give it", output.name);
    }
    std::vector<int64_t> sizes{images(), pass.rows_per_image};
    sizes.insert(sizes.end(), output.capacity.sizes().begin() + 1, output.capacity.sizes().end());
    const Shape shape(sizes);
    const int64_t limit = plan->target().limits.request_bytes;
    if (std::cmp_less_equal(TensorView{output.dtype, shape}.bytes(), limit)) return shape;
    throw PastLimit(Limit::kRequestBytes, "{}: shape {} is past the limit of {} bytes for a request", output.name,
                    shape, limit);
  }

  // The kernels write outputs of a fixed size straight to the caller's memory, and rows to the workspace.
  [[nodiscard]] Buffers Bind(std::span<void* const> places, std::byte* memory) const {
    if (places.size() != planned.size()) throw Invalid("got {} outputs; expected {}", places.size(), planned.size());
    std::vector<void*> external;
    for (size_t i = 0; i < planned.size(); ++i) {
      const bool is_direct = !IsPadded(planned[i]) && planned[i].bytes() > 0;
      if (is_direct && (places[i] == nullptr || reinterpret_cast<uintptr_t>(places[i]) % Buffers::kAlignment != 0)) {
        throw Invalid("{}: expected memory on a {}-byte boundary", planned[i].name, Buffers::kAlignment);
      }
      external.push_back(is_direct ? places[i] : nullptr);
    }
    Buffers buffers = layout.Bind(*plan, planned, external, memory + kReportBytes + zeroed_bytes);
    buffers.report = reinterpret_cast<Report*>(memory);
    return buffers;
  }

  [[nodiscard]] Padding PaddingOf(const Buffers& buffers, std::span<void* const> places, Status* status) const {
    Padding padding{buffers.report,
                    device() == Device::kCuda ? pass.rounds - 1 : INT32_MAX,
                    reinterpret_cast<int32_t*>(status),
                    counts ? static_cast<int32_t*>(places[*counts]) : nullptr,
                    images(),
                    pass.rows_per_image,
                    0,
                    {}};
    for (size_t i = 0; i < planned.size(); ++i) {
      if (!IsPadded(planned[i]) || places[i] == nullptr || outputs[i].bytes() == 0) continue;
      const auto row_bytes = static_cast<int64_t>(outputs[i].bytes()) / images() / pass.rows_per_image;
      padding.outputs[padding.output_count++] = {static_cast<const uint32_t*>(buffers.outputs[planned[i].index]),
                                                 static_cast<uint32_t*>(places[i]),
                                                 row_bytes / static_cast<int64_t>(sizeof(uint32_t))};
    }
    return padding;
  }

  // Calls copy(to, from, location) for the constants, and for each input that the kernels cannot read where it lies.
  template <class Copy>
  void CopyIn(const Buffers& buffers, Copy copy) const {
    copy(const_cast<std::byte*>(buffers.constants), plan->constants(), Device::kCpu);
    for (const Input& input : plan->inputs()) {
      if (IsReadInPlace(input, device()) || input.bytes() == 0) continue;
      copy(static_cast<std::byte*>(const_cast<void*>(buffers.inputs[input.index])), input.As<std::byte>(),
           input.location);
    }
  }

  void RunOnCpu(const Buffers& buffers, const Padding& padding, const Checkpoint& checkpoint) const {
    std::construct_at(buffers.report);
    CopyIn(buffers, [](std::byte* to, std::span<const std::byte> from, Device) { std::ranges::copy(from, to); });
    plan->RunOnCpu(buffers, CpuContext(nullptr, 1, checkpoint));
    PadOnCpu(padding);
  }

  void EnqueueOnGpu(const Buffers& buffers, const Padding& padding, std::byte* memory, CUstream_st* stream) const {
    CudaContext context = ContextForCurrentGpu();
    context.stream = stream;
    context.zeroed = memory + kReportBytes;
    if constexpr (kCudaBuild) {
      EnqueueZeroFill({memory, kReportBytes + zeroed_bytes}, context);
      CopyIn(buffers, [&](std::byte* to, std::span<const std::byte> from, Device location) {
        if (location == Device::kCpu) return EnqueueUploadByValue(to, from, context);
        EnqueueCopy(to, from.data(), from.size(), context);
      });
      for (int round = 0; round < pass.rounds; ++round) plan->Enqueue(buffers, context, round);
      EnqueuePadding(padding, context);
    }
  }

  std::unique_ptr<Plan> plan;
  SinglePass pass;
  std::vector<aftermath::Output> planned;
  std::vector<Output> outputs;   // The same as the caller sees them.
  std::optional<size_t> counts;  // Its place among them.
  Layout layout;
  size_t zeroed_bytes = 0;
};

FixedSizeCall FixedSizeCall::Detect(const TensorView& head, const DetectOptions& options, const Limits& limits) {
  Arguments arguments = options.more;
  arguments.SetInput("head", head).Set("layout", options.layout).Set("num_classes", int64_t{options.num_classes});
  SetIfGiven<double>(arguments, "score_threshold", options.score_threshold);
  SetIfGiven<double>(arguments, "iou_threshold", options.iou_threshold);
  SetIfGiven<int64_t>(arguments, "max_detections", options.max_detections);
  return {"detect", arguments, head.location, limits};
}

FixedSizeCall FixedSizeCall::Nms(const TensorView& boxes, const TensorView& scores, const NmsOptions& options,
                                 const Limits& limits) {
  Arguments arguments = options.more;
  arguments.SetInput("boxes", boxes).SetInput("scores", scores);
  arguments.Set("iou_threshold", double{options.iou_threshold}).Set("max_detections", int64_t{options.max_detections});
  SetIfGiven<double>(arguments, "score_threshold", options.score_threshold);
  return {"nms", arguments, boxes.location, limits};
}

FixedSizeCall::FixedSizeCall(std::string_view name, const Arguments& arguments, Device device, const Limits& limits)
    : state_(std::make_unique<State>(FindOperator(name).MakePlan(arguments, {device, limits}))) {}

FixedSizeCall::FixedSizeCall(FixedSizeCall&& other) noexcept = default;
FixedSizeCall& FixedSizeCall::operator=(FixedSizeCall&& other) noexcept = default;
FixedSizeCall::~FixedSizeCall() = default;

std::span<const FixedSizeCall::Output> FixedSizeCall::outputs() const { return state_->outputs; }

size_t FixedSizeCall::workspace_bytes() const {
  return Carver::kAlignment + kReportBytes + state_->zeroed_bytes + state_->layout.end;
}

void FixedSizeCall::Enqueue(std::span<void* const> outputs, Status* status, void* workspace, CUstream_st* stream,
                            const Checkpoint& checkpoint) const {
  if (status == nullptr || workspace == nullptr) throw Invalid("status, workspace: got null; expected memory for both");
  state_->plan->RequireData();
  size_t room = workspace_bytes();
  auto* memory = static_cast<std::byte*>(std::align(Carver::kAlignment, room - Carver::kAlignment, workspace, room));
  const Buffers buffers = state_->Bind(outputs, memory);
  const Padding padding = state_->PaddingOf(buffers, outputs, status);
  if (state_->device() == Device::kCpu) return state_->RunOnCpu(buffers, padding, checkpoint);
  state_->EnqueueOnGpu(buffers, padding, memory, stream);
}

void FixedSizeCall::Enqueue(const PaddedDetections& detections, Status* status, void* workspace,
                            CUstream_st* stream) const {
  using Place = std::pair<std::string_view, void*>;
  const std::array<Place, Padding::kMostOutputs> by_name = {{{"counts", detections.counts},
                                                             {"boxes", detections.boxes},
                                                             {"scores", detections.scores},
                                                             {"classes", detections.classes},
                                                             {"indices", detections.indices},
                                                             {"extras", detections.extras},
                                                             {"oriented_boxes", detections.oriented_boxes},
                                                             {"keypoints", detections.keypoints}}};
  std::vector<void*> places;
  for (const Output& output : outputs()) {
    const auto* found = std::ranges::find(by_name, output.name, &Place::first);
    places.push_back(found == by_name.end() ? nullptr : found->second);
  }
  Enqueue(places, status, workspace, stream);
}

}  // namespace aftermath
