#include "kernels/runtime/engine.h"

#include <unistd.h>

#include <algorithm>
#include <bit>
#include <mutex>
#include <utility>

#include "kernels/core/fail.h"
#include "kernels/runtime/job.h"

namespace aftermath {

// The memory of one request at a time, for the CPU or for one GPU.
struct Engine::Workspace {
  static constexpr int kNoGpu = -1;

  int gpu = kNoGpu;
  std::optional<CudaStream> stream{};
  Memory device{};
  Memory pinned{};
  Memory pageable{};

  // Blocks grow by powers of two, so that sizes that creep upward do not allocate each time.
  Arena Fit(const MemoryNeeds& needs, size_t retained_bytes) {
    const auto grow = [&](Memory& memory, size_t bytes, Memory (*allocate)(size_t)) {
      return memory.Grow(std::max(bytes, std::min(std::bit_ceil(bytes), retained_bytes)), allocate);
    };
    // Pinning takes far longer than a copy, so memory that will not be kept is not worth it.
    const bool pins = gpu != kNoGpu && needs.host_bytes <= retained_bytes;
    return {pins ? grow(pinned, needs.host_bytes, Memory::Pinned) : grow(pageable, needs.host_bytes, Memory::Host),
            gpu != kNoGpu ? grow(device, needs.device_bytes, Memory::OnGpu) : nullptr, pins};
  }

  void Trim(size_t retained_bytes) {
    for (Memory* memory : {&device, &pageable}) {
      if (memory->span().size() > retained_bytes) *memory = {};
    }
  }
};

// All that a fork's child cannot use: it has none of the threads or GPU memory, and the mutex may be held for good.
struct Engine::ProcessState {
  explicit ProcessState(const Options& options)
      : retained_bytes(options.retained_bytes), workers(options.threads, Workers::Start::kWhenFirstNeeded) {}

  std::unique_ptr<Workspace> Take(int gpu) {
    const std::scoped_lock lock(mutex);
    const auto found = std::ranges::find(idle, gpu, &Workspace::gpu);
    if (found == idle.end()) return std::make_unique<Workspace>(Workspace{gpu});
    std::unique_ptr<Workspace> workspace = std::move(*found);
    idle.erase(found);
    return workspace;
  }

  void GiveBack(std::unique_ptr<Workspace> workspace) {
    workspace->Trim(retained_bytes);
    const std::scoped_lock lock(mutex);
    idle.push_back(std::move(workspace));
  }

  const pid_t process = getpid();
  const size_t retained_bytes;
  Workers workers;
  std::mutex mutex;
  std::vector<std::unique_ptr<Workspace>> idle;
};

Engine::Answer::Answer(ProcessState& state, std::unique_ptr<Workspace> workspace)
    : state_(state), workspace_(std::move(workspace)) {}

Engine::Answer::Answer(Answer&& other) noexcept = default;

Engine::Answer::~Answer() {
  if (workspace_ != nullptr) state_.GiveBack(std::move(workspace_));
}

Engine::Engine(const Options& options) : options_(options), state_(new ProcessState(options)) {}

Engine::~Engine() {
  if (state_.load()->process == getpid()) delete state_.load();
}

// In a fork's child the parent's state is abandoned, since destroying it would wait for threads that do not exist.
Engine::ProcessState& Engine::state() {
  ProcessState* seen = state_.load();
  if (seen->process == getpid()) return *seen;
  auto own = std::make_unique<ProcessState>(options_);
  return state_.compare_exchange_strong(seen, own.get()) ? *own.release() : *seen;
}

Engine::Answer Engine::Run(const Request& request) {
  std::optional<ScopedGpu> current_gpu;
  if (request.gpu) {
    current_gpu.emplace(request.gpu->ordinal);
    if (IsCapturing(request.gpu->stream)) {
      throw Invalid("this call waits for its answer, so a CUDA graph cannot capture it; use the fixed-size form");
    }
  }
  const Target target{request.gpu ? Device::kCuda : Device::kCpu, options_.limits, options_.threads};
  const auto fetch = [&](const Input& input, std::span<std::byte> to) {
    if (input.data == nullptr) throw Invalid("{}: has no data", input.name);
    if (!request.gpu) throw Invalid("{}: is in GPU memory; expected host memory", input.name);
    Download(to, input.data, request.gpu->stream);
  };
  Job job(request.op.MakePlan(request.arguments, target, fetch));
  job.plan().RequireData();
  // An attempt that overflows can change an output's shape, as it does the number of dense masks.
  std::vector<std::optional<Shape>> allocated(request.allocate_dense ? job.outputs().size() : 0);
  const auto allocate_dense = [&] {
    for (size_t i = 0; i < allocated.size(); ++i) {
      const Output& output = job.outputs()[i];
      if (output.kind == OutputKind::kSummary || allocated[i] == output.capacity) continue;
      allocated[i] = output.capacity;
      job.WriteInPlace(i, request.allocate_dense(output));
    }
  };

  ProcessState& state = this->state();
  Answer answer(state, state.Take(request.gpu ? request.gpu->ordinal : Workspace::kNoGpu));
  Workspace& workspace = *answer.workspace_;
  if (request.gpu) {
    if (!workspace.stream) workspace.stream.emplace(request.gpu->stream);
    workspace.stream->Borrow(request.gpu->stream);
  }
  const Processors processors{workspace.stream ? &*workspace.stream : nullptr, &state.workers, request.on_enqueued};
  do {
    allocate_dense();
    job.Place(workspace.Fit(job.memory_needs(), options_.retained_bytes));
  } while (!job.Run(processors, request.checkpoint));
  answer.results_ = job.results();
  return answer;
}

void Engine::ReleaseMemory() {
  ProcessState& state = this->state();
  const std::scoped_lock lock(state.mutex);
  state.idle.clear();
}

}  // namespace aftermath
