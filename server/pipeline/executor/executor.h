// Decides when and where each request runs.
//
// A slot is a stream with its own memory. A request that fits a slot runs on the thread that submits it, which saves a
// hand-off. If every slot is taken, it waits, and then runs on a thread of the executor's, in a slot or an idle lane.
//
// A lane is a thread of the executor's with a stream. Larger requests wait in their own queue for a lane and for memory
// from a shared pool. A small request that proves slow is moved there too, if slow ones would otherwise hold every
// slot.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "kernels/runtime/job.h"
#include "server/base/config.h"
#include "server/monitoring/metrics.h"
#include "server/pipeline/executor/pool.h"
#include "server/pipeline/executor/task.h"

namespace aftermath::server {

class Executor {
 public:
  // Called once, from any thread, when the device has failed for good. Every request is refused from then on.
  using DeviceLost = std::function<void(const Error& cause)>;

  // Allocates and warms everything. `gpu` is the ordinal for Device::kCuda, and must be the calling thread's.
  Executor(const Target& target, int gpu, const ExecutorOptions& options, DeviceLost device_lost);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  // Every task must have finished by then.
  ~Executor();

  // The device, limits and threads that plans are made for.
  [[nodiscard]] const Target& target() const { return target_; }

  // Every thread that submits must call this first.
  void AttachThread() const;
  // Runs every operator once on the calling thread. Only before the first Submit.
  void WarmThread();

  // May run the task before it returns, but no other, so the thread is never kept from its own caller.
  void Submit(std::shared_ptr<Task> task, Job job);

  // Finishes a waiting task at once, and a running one at its next checkpoint. May also precede Submit.
  void Cancel(Task& task);

  [[nodiscard]] ExecutorLoad load() const;

 private:
  struct Submission {
    std::shared_ptr<Task> task;
    Job job;
  };
  struct AttemptResult {
    bool restart = false;
    std::exception_ptr failure;
  };
  using Lock = std::unique_lock<std::mutex>;

  [[nodiscard]] bool FitsSlot(const Job& job) const;
  void Enqueue(Submission request, std::deque<Submission>& queue, Lock& lock);
  // A slot must be free. May leave the lock released.
  void TakeSlotAndRun(Submission request, Lock& lock);
  void RunWaitingSmallRequests();
  [[nodiscard]] bool ShouldEvict(Clock::duration held) const;
  AttemptResult RunInSlot(Submission& request, const Slot& slot);
  [[nodiscard]] std::deque<Submission>* QueueForLanes();
  void RunLane(const CudaStream* stream);
  AttemptResult Attempt(Submission& request, const CudaStream* stream, Arena arena, const Checkpoint& checkpoint);
  void StageInputs(Submission& request, const Checkpoint& checkpoint);
  // Throws if the task should stop, and yields the core if it has run for long. Returns the time since `start`.
  Clock::duration RunCheckpoint(const Task& task, Clock::time_point start) const;
  void ThrowIfAbandoned(const Task& task) const;
  void CheckDevice(const CudaStream* stream, const Error& cause);

  const Target target_;
  const int gpu_;
  const ExecutorOptions options_;
  const DeviceLost device_lost_;
  Workers workers_;
  std::deque<Slot> slots_;
  std::deque<CudaStream> lane_streams_;
  std::atomic<int> slow_in_slots_ = 0;
  std::atomic<const Slot*> latest_slow_ = nullptr;
  std::atomic<bool> lost_ = false;

  mutable std::mutex mutex_;
  std::vector<const Slot*> free_slots_;
  int64_t busy_lanes_ = 0;
  LargePool large_pool_;
  std::deque<Submission> small_queue_;
  std::deque<Submission> large_queue_;
  std::condition_variable lane_may_run_;
  std::condition_variable slot_may_run_;
  bool stopping_ = false;

  std::vector<std::jthread> threads_;  // One for each lane and each slot.
};

}  // namespace aftermath::server
