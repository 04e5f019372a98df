// Decides when and where each request runs. Knows nothing of gRPC.
//
// A request that fits a slot runs on the thread that submits it, so it costs no hand-off. If every slot is taken it
// waits for an idle lane, or a thread that frees a slot. Larger requests wait in a queue of their own for one of the
// executor's lanes and a share of its budget. So do small ones that prove slow, when they would hold every slot.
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
#include "server/executor/options.h"
#include "server/executor/pool.h"
#include "server/executor/task.h"

namespace aftermath::server {

class Executor {
 public:
  // Called once, from any thread, when the device has failed for good. Every request is refused from then on.
  using DeviceLost = std::function<void(const Error& cause)>;

  struct Load {
    struct Part {
      int64_t slots = 0;
      int64_t busy = 0;
      int64_t queued = 0;
    };
    Part small;
    Part large;
  };

  // Allocates and warms everything. `gpu` is the ordinal for Device::kCuda, and must be the calling thread's.
  Executor(const Target& target, int gpu, const ExecutorOptions& options, DeviceLost device_lost);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  // Every task must have finished.
  ~Executor();

  // What to make plans for.
  [[nodiscard]] const Target& target() const { return target_; }

  // Prepares and warms the calling thread. Each that will submit calls this, before any does.
  void AttachThread();

  // May run this task and others before it returns, but on no more than `slots` threads at once.
  void Submit(std::shared_ptr<Task> task, Job job);

  // Finishes a waiting task at once, and a running one at its next checkpoint. May also precede Submit.
  void Cancel(Task& task);

  [[nodiscard]] Load load() const;

 private:
  struct Request {
    std::shared_ptr<Task> task;
    Job job;
  };
  struct Outcome {
    bool start_over = false;
    std::exception_ptr failure;
  };
  using Lock = std::unique_lock<std::mutex>;

  [[nodiscard]] bool FitsSlot(const Job& job) const;
  void Enqueue(Request request, std::deque<Request>& queue, Lock& lock);
  void RunSmallRequests(Lock& lock);
  [[nodiscard]] bool ShouldEvict(Clock::duration held) const;
  Outcome RunInSlot(Request& request, const Slot& slot);
  [[nodiscard]] std::deque<Request>* QueueForLanes();
  void RunLane(const CudaStream* stream);
  Outcome Attempt(Request& request, const CudaStream* stream, Arena arena, const Checkpoint& checkpoint);
  void StageInputs(Request& request, const Checkpoint& checkpoint);
  // What every checkpoint does. Returns the time since `start`.
  Clock::duration CheckIn(const Task& task, Clock::time_point start) const;
  void CheckWanted(const Task& task) const;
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
  Budget budget_;
  std::deque<Request> small_queue_;
  std::deque<Request> large_queue_;
  std::condition_variable lane_may_run_;
  bool stopping_ = false;

  std::vector<std::jthread> lanes_;
};

}  // namespace aftermath::server
