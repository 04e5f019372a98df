// Threads for the CPU back end.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace aftermath {

// Called between pieces of work, from any thread. Throws an Error if the caller has given up.
using Checkpoint = std::function<void()>;

// Lends idle cores to large requests. Every request works on its own thread; a helper joins one only while fewer than
// `cores` threads are working, and leaves between tasks when that stops being so.
class Workers {
 public:
  explicit Workers(int cores);
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;
  ~Workers();

  [[nodiscard]] int cores() const { return cores_; }

 private:
  friend class CpuContext;
  struct Loop;

  void Run(Loop& loop);
  void Help();
  void CountRequests(int change);

  const int cores_;
  std::mutex mutex_;
  std::condition_variable work_offered_;
  std::condition_variable helper_left_;
  std::vector<Loop*> loops_;
  std::atomic<int> working_ = 0;
  bool stopping_ = false;
  std::vector<std::jthread> helpers_;
};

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
