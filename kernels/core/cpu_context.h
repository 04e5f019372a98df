// What an operator needs to run on the CPU.
#pragma once

#include <cstdint>
#include <functional>

namespace aftermath {

class Workers;

// Called between pieces of work, from any thread. Throws an Error if the caller has given up.
using Checkpoint = std::function<void()>;

// One request's use of the CPU.
class CpuContext {
 public:
  // `thread` is below both Target::threads and the number of tasks, and differs between tasks that run at once, so
  // it can index scratch memory.
  using Task = std::function<void(int64_t task, int thread)>;

  // Without `workers`, everything runs on the calling thread.
  CpuContext(Workers* workers, int threads, Checkpoint checkpoint);
  CpuContext(const CpuContext&) = delete;
  CpuContext& operator=(const CpuContext&) = delete;
  ~CpuContext();

  // Runs tasks 0 to count - 1, with a checkpoint before each, and rethrows what they throw. Waking a helper takes tens
  // of microseconds, so a task should take at least that long, and at most a few milliseconds.
  void ForEach(int64_t count, const Task& task) const;

  // For loops inside a long task.
  void Check() const {
    if (checkpoint_) checkpoint_();
  }

 private:
  Workers* workers_;
  int threads_;
  Checkpoint checkpoint_;
};

}  // namespace aftermath
