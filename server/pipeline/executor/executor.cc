#include "server/pipeline/executor/executor.h"

#include <algorithm>
#include <utility>

#include "kernels/core/fail.h"
#include "server/pipeline/executor/warm_up.h"
#include "server/pipeline/lost_device.h"

namespace aftermath::server {
namespace {

// A request is slow once it has held its slot for kSlowAfter. When every slot holds a slow request, the latest of them
// restarts in a lane after kEvictAfter. If the lanes' queue is full, that would refuse it, so it gets kRefuseAfter.
constexpr auto kSlowAfter = std::chrono::milliseconds(2);
constexpr auto kEvictAfter = std::chrono::milliseconds(10);
constexpr auto kRefuseAfter = std::chrono::milliseconds(100);

// Thrown at a checkpoint to take a slow request out of its slot.
struct Evicted : std::exception {};

Error Cancelled() { return {ErrorCode::kCancelled, "the caller cancelled the request"}; }

// When every core is busy, a thread that wakes for a small call would wait milliseconds for this thread's time slice to
// end, so long requests yield. After a yield this thread works for a quarter of the time that it lost before it yields
// again, so that another program's load cannot starve it.
void YieldCore() {
  constexpr int kMaxYieldedPerWorked = 4;
  static thread_local Clock::time_point next_yield;
  const Clock::time_point before = Clock::now();
  if (before < next_yield) return;
  std::this_thread::yield();
  const Clock::time_point after = Clock::now();
  next_yield = after + (after - before) / kMaxYieldedPerWorked;
}

template <class T>
T PopFront(std::deque<T>& queue) {
  T front = std::move(queue.front());
  queue.pop_front();
  return front;
}

}  // namespace

Executor::Executor(const Target& target, int gpu, const ExecutorOptions& options, DeviceLost device_lost)
    : target_(target),
      gpu_(gpu),
      options_(options),
      device_lost_(std::move(device_lost)),
      workers_(target.threads),
      large_pool_(target.device, target.limits.request_bytes, options.large_staging_bytes) {
  const auto warm_up = [&](const CudaStream* stream) {
    WarmUp(target_, {stream, &workers_}, slots_.back().arena(), options_.slot_bytes);
  };
  for (int i = 0; i < options.slots; ++i) {
    free_slots_.push_back(&slots_.emplace_back(target.device, options.slot_bytes));
    warm_up(slots_.back().stream());
  }
  if (target.device == Device::kCuda) {
    for (int i = 0; i < options.large_lanes; ++i) warm_up(&lane_streams_.emplace_back());
  }
  for (int i = 0; i < options.large_lanes; ++i) {
    threads_.emplace_back([this, i] { RunLane(lane_streams_.empty() ? nullptr : &lane_streams_[i]); });
  }
  for (int i = 0; i < options.slots; ++i) threads_.emplace_back([this] { RunWaitingSmallRequests(); });
}

Executor::~Executor() {
  const Lock lock(mutex_);
  stopping_ = true;
  lane_may_run_.notify_all();
  slot_may_run_.notify_all();
}

void Executor::AttachThread() const {
  if (target_.device == Device::kCuda) UseGpu(gpu_);
}

void Executor::WarmThread() {
  const Lock lock(mutex_);
  WarmUp(target_, {slots_.back().stream(), &workers_}, slots_.back().arena(), options_.slot_bytes);
}

bool Executor::FitsSlot(const Job& job) const {
  return std::cmp_less_equal(std::max(job.memory_needs().host_bytes, job.memory_needs().device_bytes),
                             options_.slot_bytes);
}

void Executor::Submit(std::shared_ptr<Task> task, Job job) {
  std::deque<Submission>& queue = FitsSlot(job) ? small_queue_ : large_queue_;
  Lock lock(mutex_);
  if (&queue == &small_queue_ && small_queue_.size() < free_slots_.size() && !task->cancelled_) {
    task->phases_.Enter(Phase::kQueue);
    TakeSlotAndRun({std::move(task), std::move(job)}, lock);
  } else {
    Enqueue({std::move(task), std::move(job)}, queue, lock);
  }
}

void Executor::Enqueue(Submission request, std::deque<Submission>& queue, Lock& lock) {
  if (!request.task->cancelled_ && std::ssize(queue) < options_.max_queue) {
    request.task->phases_.Enter(Phase::kQueue);
    queue.push_back(std::move(request));
    if (QueueForLanes() != nullptr) lane_may_run_.notify_one();
    return;
  }
  lock.unlock();
  const Error full(ErrorCode::kUnavailable,
                   fmt::format("the queue is full at {} requests; --max-queue raises it", options_.max_queue));
  request.task->Finish(std::make_exception_ptr(request.task->cancelled_ ? Cancelled() : full));
  request.task.reset();
  lock.lock();
}

void Executor::Cancel(Task& task) {
  task.cancelled_ = true;
  Lock lock(mutex_);
  for (std::deque<Submission>* queue : {&small_queue_, &large_queue_}) {
    const auto found = std::ranges::find(*queue, &task, [](const Submission& request) { return request.task.get(); });
    if (found == queue->end()) continue;
    const Submission request = std::move(*found);
    queue->erase(found);
    if (queue == &large_queue_) lane_may_run_.notify_all();
    lock.unlock();
    task.phases_.Enter(std::nullopt);
    task.Finish(std::make_exception_ptr(Cancelled()));
    return;
  }
}

ExecutorLoad Executor::load() const {
  const Lock lock(mutex_);
  return {{options_.slots, options_.slots - std::ssize(free_slots_), std::ssize(small_queue_)},
          {options_.large_lanes, busy_lanes_, std::ssize(large_queue_)}};
}

void Executor::TakeSlotAndRun(Submission request, Lock& lock) {
  const Slot* slot = free_slots_.back();
  free_slots_.pop_back();
  lock.unlock();
  const AttemptResult outcome = RunInSlot(request, *slot);
  lock.lock();
  free_slots_.push_back(slot);
  if (!small_queue_.empty()) slot_may_run_.notify_one();
  if (outcome.restart) return Enqueue(std::move(request), large_queue_, lock);
  lock.unlock();
  std::exchange(request.task, nullptr)->Finish(outcome.failure);
}

void Executor::RunWaitingSmallRequests() {
  AttachThread();
  while (true) {
    Lock lock(mutex_);
    slot_may_run_.wait(lock, [this] { return stopping_ || (!small_queue_.empty() && !free_slots_.empty()); });
    if (stopping_) return;
    TakeSlotAndRun(PopFront(small_queue_), lock);
  }
}

bool Executor::ShouldEvict(Clock::duration held) const {
  return held > (load().large.queued < options_.max_queue ? kEvictAfter : kRefuseAfter);
}

Executor::AttemptResult Executor::RunInSlot(Submission& request, const Slot& slot) {
  const Clock::time_point start = Clock::now();
  std::atomic<bool> slow = false;
  std::atomic<bool> evicted = false;
  const Checkpoint checkpoint = [&] {
    const Clock::duration held = RunCheckpoint(*request.task, start);
    if (held < kSlowAfter) return;
    // One slot is always kept free of slow requests.
    if (!slow.exchange(true) && ++slow_in_slots_ >= options_.slots) latest_slow_ = &slot;
    if (slow_in_slots_ >= options_.slots && latest_slow_ == &slot && ShouldEvict(held)) {
      evicted = true;
      throw Evicted();
    }
  };
  AttemptResult outcome;
  do {
    outcome = Attempt(request, slot.stream(), slot.arena(), checkpoint);
  } while (outcome.restart && !evicted && FitsSlot(request.job));
  if (slow) --slow_in_slots_;
  return outcome;
}

// An idle lane also takes small requests that have no slot: slow requests give up their slots only at a checkpoint, and
// a kernel can delay that for milliseconds.
std::deque<Executor::Submission>* Executor::QueueForLanes() {
  if (!large_queue_.empty()) return &large_queue_;
  return small_queue_.size() > free_slots_.size() ? &small_queue_ : nullptr;
}

void Executor::RunLane(const CudaStream* stream) {
  AttachThread();
  Lock lock(mutex_);
  while (!stopping_) {
    // First come, first served, so that a stream of smaller requests cannot starve the largest.
    std::deque<Submission>* queue = QueueForLanes();
    const auto lease = queue == nullptr ? std::nullopt : large_pool_.Reserve(queue->front().job.memory_needs());
    if (!lease) {
      lane_may_run_.wait(lock);
      continue;
    }
    Submission request = PopFront(*queue);
    ++busy_lanes_;
    if (QueueForLanes() != nullptr) lane_may_run_.notify_one();
    lock.unlock();
    const Clock::time_point start = Clock::now();
    const AttemptResult outcome = Attempt(request, stream, lease->arena, [&] { RunCheckpoint(*request.task, start); });
    lock.lock();
    // A request that has grown returns its lease before it waits for a larger one, so that two cannot deadlock.
    large_pool_.Release(*lease);
    --busy_lanes_;
    if (QueueForLanes() != nullptr) lane_may_run_.notify_one();
    if (outcome.restart) {
      request.task->phases_.Enter(Phase::kQueue);
      large_queue_.push_front(std::move(request));
    } else {
      lock.unlock();
      std::exchange(request.task, nullptr)->Finish(outcome.failure);
      lock.lock();
    }
  }
}

Executor::AttemptResult Executor::Attempt(Submission& request, const CudaStream* stream, Arena arena,
                                          const Checkpoint& checkpoint) {
  Job& job = request.job;
  PhaseTimes& times = request.task->phases_;
  const ProfilerRange range(request.task->name());
  try {
    std::optional<ScopedPhase> phase(std::in_place, times, Phase::kCopyIn);
    request.task->OnStart();
    checkpoint();
    const Memory pageable = arena.host == nullptr ? Memory::Host(job.memory_needs().host_bytes) : Memory();
    if (arena.host == nullptr) arena.host = pageable.data();
    job.Place(arena);
    StageInputs(request, checkpoint);
    phase.emplace(times, Phase::kCompute);
    if (!job.Run({stream, &workers_}, checkpoint)) return {.restart = true, .failure = nullptr};
    ThrowIfAbandoned(*request.task);
    phase.emplace(times, Phase::kCopyOut);
    request.task->Collect(job.results());
    return {};
  } catch (const Evicted&) {
    return {.restart = true, .failure = nullptr};
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kDeviceFailure) CheckDevice(stream, error);
    return {.failure = lost_ ? std::make_exception_ptr(DeviceIsLost()) : std::current_exception()};
  } catch (...) {
    return {.failure = std::current_exception()};
  }
}

void Executor::StageInputs(Submission& request, const Checkpoint& checkpoint) {
  // With every core copying, there would be none for a small call.
  constexpr int kMaxCopyingThreads = 4;
  const CpuContext context(&workers_, std::min(target_.threads, kMaxCopyingThreads), checkpoint);
  for (const Input& input : request.job.plan().inputs()) {
    if (input.data != nullptr || request.task->StageAsRuns(input, request.job, context)) continue;
    request.task->Stage(input, request.job.Staging(input), context);
  }
}

Clock::duration Executor::RunCheckpoint(const Task& task, Clock::time_point start) const {
  ThrowIfAbandoned(task);
  task.CheckTimeout();
  const Clock::duration running = Clock::now() - start;
  if (running >= kSlowAfter) YieldCore();
  return running;
}

void Executor::ThrowIfAbandoned(const Task& task) const {
  if (lost_) throw DeviceIsLost();
  if (Clock::now() >= task.deadline_) throw Error(ErrorCode::kDeadlineExceeded, "the request's deadline passed");
  if (task.cancelled_) throw Cancelled();
}

void Executor::CheckDevice(const CudaStream* stream, const Error& cause) {
  // A refused launch harms only its own request. A fault in a kernel spoils the process's whole CUDA context.
  if (stream != nullptr && stream->Works()) return;
  if (!lost_.exchange(true)) device_lost_(cause);
}

}  // namespace aftermath::server
