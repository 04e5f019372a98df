// Runs requests inside the caller's process, on the caller's threads and streams.
#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "kernels/core/registry.h"
#include "kernels/core/result.h"

namespace aftermath {

// Any number of threads may share one, and so may the child of a fork. It starts no thread, and touches no GPU, before
// a request needs it.
class Engine {
 private:
  struct Workspace;
  struct ProcessState;

 public:
  struct Options {
    Limits limits;
    int threads = 1;  // The most CPU threads that work at once, the callers' included.
    // A block of memory up to this size is kept for the next request. A larger one is freed when its request ends.
    size_t retained_bytes = size_t{48} << 20;
  };

  struct GpuStream {
    int ordinal = 0;
    CUstream_st* stream = nullptr;
  };

  struct Request {
    const Operator& op;
    const Arguments& arguments;    // Every input needs its data.
    std::optional<GpuStream> gpu;  // Without one, the request runs on the CPU.
    Checkpoint checkpoint;
    // Gives the memory for a dense output, on the request's device and a 16-byte boundary. Without this function, dense
    // outputs come to the host like the others.
    std::function<void*(const Output&)> allocate_dense;
    std::function<void()> on_enqueued{};  // See Processors.
  };

  // Holds the memory that a request's results lie in. It must not outlive the engine.
  class Answer {
   public:
    Answer(Answer&& other) noexcept;
    Answer& operator=(Answer&&) = delete;
    ~Answer();

    // One that went to memory from `allocate_dense` has no data.
    [[nodiscard]] std::span<const Result> results() const { return results_; }

   private:
    friend class Engine;
    Answer(ProcessState& state, std::unique_ptr<Workspace> workspace);

    ProcessState& state_;
    std::unique_ptr<Workspace> workspace_;
    std::vector<Result> results_;
  };

  explicit Engine(const Options& options);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  [[nodiscard]] const Options& options() const { return options_; }

  // Returns when the answer is complete.
  Answer Run(const Request& request);
  // Frees the memory that is kept for later requests.
  void ReleaseMemory();

 private:
  ProcessState& state();

  const Options options_;
  std::atomic<ProcessState*> state_;
};

}  // namespace aftermath
