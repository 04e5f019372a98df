// The driver of a plan: it moves the inputs and outputs, waits for each round, and has the plan grow when the data
// needs more room. Someone else provides the memory and the stream.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kernels/core/plan.h"
#include "kernels/core/result.h"
#include "kernels/runtime/layout.h"
#include "kernels/runtime/stream.h"
#include "kernels/runtime/workers.h"

namespace aftermath {

struct MemoryNeeds {
  size_t host_bytes = 0;
  size_t device_bytes = 0;
};

// Both start on 256-byte boundaries.
struct Arena {
  std::byte* host = nullptr;
  std::byte* device = nullptr;
  bool host_is_pinned = false;  // Which makes copies quicker, and lets the GPU write small outputs there itself.
};

// What runs a job: a stream for the GPU or for tensors that lie there, and optionally workers for the CPU.
struct Processors {
  const CudaStream* stream = nullptr;
  Workers* workers = nullptr;
  // Called when a round's kernels are enqueued, before the wait. A benchmark records its event here.
  std::function<void()> on_enqueued{};
};

// Memory of the caller's that an output is copied to, once the run has succeeded.
struct Destination {
  std::string output;
  std::span<std::byte> bytes;
  Device location = Device::kCpu;
};

//   Job job(op.MakePlan(arguments, target));
//   do {
//     job.Place(an arena of job.memory_needs());
//     write each input that has no data into job.Staging(input);
//   } while (!job.Run(processors, checkpoint));
//   read job.results(), which lie in the arena.
class Job {
 public:
  // Throws if the request needs more memory than its limit, or a destination names no output or is too small.
  explicit Job(std::unique_ptr<Plan> plan, std::vector<Destination> destinations = {});

  [[nodiscard]] const Plan& plan() const { return *plan_; }
  [[nodiscard]] std::span<const Output> outputs() const { return outputs_; }
  [[nodiscard]] MemoryNeeds memory_needs() const { return memory_needs_; }

  // Has an output go to `destination`. Throws as the constructor does.
  void SendTo(Destination destination);
  // Has the kernels write an output of a fixed size straight to `memory`, which is on the plan's device, starts on a
  // 16-byte boundary, and is not touched by anyone else until the job ends. Comes before Place.
  void WriteInPlace(size_t output, void* memory);
  // Lets label maps come back as Result::runs, where that is quicker.
  void PreferRuns() { prefers_runs_ = true; }

  void Place(const Arena& arena);
  [[nodiscard]] std::span<std::byte> Staging(const Input& input) const;
  // Room to write an integer input as runs instead. Empty, and of no effect, where that would not be quicker.
  [[nodiscard]] std::span<LabelRun> StagingForRuns(const Input& input, int64_t count);
  [[nodiscard]] const Buffers& buffers() const { return buffers_; }

  // False if the data needed more room than planned; memory_needs() has then grown. However it ends, the stream no
  // longer uses the arena.
  [[nodiscard]] bool Run(const Processors& processors, const Checkpoint& checkpoint);

  [[nodiscard]] std::vector<Result> results() const;

 private:
  void LayOut();
  void RunOnCpu(const Processors& processors, const Checkpoint& checkpoint);
  void RunOnGpu(const Processors& processors, const Checkpoint& checkpoint);
  void Upload(const CudaStream& stream) const;
  [[nodiscard]] bool SendsOutputsInline() const;
  [[nodiscard]] InlineOutputs ListInlineOutputs() const;
  [[nodiscard]] const Destination* DestinationOf(std::string_view output) const;
  void Deliver(const CudaStream* stream);
  void UploadRuns(const Input& input, const CudaStream& stream) const;
  bool DownloadRuns(size_t output, const Result& map, const CudaStream& stream);
  [[nodiscard]] std::string Quote(const Input& input, int64_t position, const CudaStream* stream) const;

  std::unique_ptr<Plan> plan_;
  std::vector<Destination> destinations_;
  std::vector<Output> outputs_;
  std::vector<void*> in_place_;  // For each output.
  Layout layout_;                // Of the arena's host and device parts alike. Only the one that runs has a workspace.
  MemoryNeeds memory_needs_;
  Arena arena_;
  Buffers buffers_;
  Report report_;
  int attempts_ = 0;
  bool prefers_runs_ = false;
  // For each input and each output; zero for a dense one.
  std::vector<int64_t> staged_runs_;
  std::vector<int64_t> found_runs_;
};

}  // namespace aftermath
