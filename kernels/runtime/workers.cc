#include "kernels/runtime/workers.h"

#include <algorithm>
#include <exception>
#include <numeric>
#include <utility>

namespace aftermath {

struct Workers::Loop {
  const CpuContext& context;
  const CpuContext::Task& task;
  const int64_t count;
  std::vector<int> free_threads;
  std::atomic<int64_t> next = 0;
  int helpers = 0;
  std::once_flag failed{};
  std::exception_ptr failure{};

  [[nodiscard]] bool WantsHelp() const { return next < count && !free_threads.empty(); }

  // False when there was no task left.
  bool RunOne(int thread) {
    const int64_t index = next++;
    if (index >= count) return false;
    try {
      context.Check();
      task(index, thread);
    } catch (...) {
      std::call_once(failed, [this] { failure = std::current_exception(); });
      next = count;
    }
    return true;
  }
};

Workers::Workers(int cores, Start start) : cores_(cores) {
  if (start == Start::kAtOnce) StartHelpers();
}

void Workers::StartHelpers() {
  while (std::ssize(helpers_) + 1 < cores_) helpers_.emplace_back([this] { Help(); });
}

Workers::~Workers() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  work_offered_.notify_all();
}

void Workers::CountRequests(int change) {
  const std::scoped_lock lock(mutex_);
  working_ += change;
  if (change < 0 && !loops_.empty()) work_offered_.notify_one();
}

void Workers::Run(Loop& loop) {
  std::unique_lock lock(mutex_);
  StartHelpers();
  loops_.push_back(&loop);
  lock.unlock();
  work_offered_.notify_one();
  while (loop.RunOne(0)) {
  }
  lock.lock();
  std::erase(loops_, &loop);
  helper_left_.wait(lock, [&] { return loop.helpers == 0; });
}

void Workers::Help() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    const auto found = std::ranges::find_if(loops_, &Loop::WantsHelp);
    if (working_ >= cores_ || found == loops_.end()) {
      work_offered_.wait(lock);
      continue;
    }
    Loop& loop = **found;
    const int thread = loop.free_threads.back();
    loop.free_threads.pop_back();
    ++loop.helpers;
    ++working_;
    lock.unlock();
    work_offered_.notify_one();  // Each helper wakes the next, so that a short loop wakes few.
    while (working_ <= cores_ && loop.RunOne(thread)) {
    }
    lock.lock();
    --working_;
    --loop.helpers;
    loop.free_threads.push_back(thread);
    helper_left_.notify_all();
  }
}

CpuContext::CpuContext(Workers* workers, int threads, Checkpoint checkpoint)
    : workers_(workers), threads_(threads), checkpoint_(std::move(checkpoint)) {
  if (workers_ != nullptr) workers_->CountRequests(1);
}

CpuContext::~CpuContext() {
  if (workers_ != nullptr) workers_->CountRequests(-1);
}

void CpuContext::ForEach(int64_t count, const Task& task) const {
  if (workers_ == nullptr || threads_ == 1 || count < 2) {
    for (int64_t index = 0; index < count; ++index) {
      Check();
      task(index, 0);
    }
    return;
  }
  std::vector<int> free_threads(std::min<int64_t>(threads_, count) - 1);
  std::iota(free_threads.rbegin(), free_threads.rend(), 1);
  Workers::Loop loop{*this, task, count, std::move(free_threads)};
  workers_->Run(loop);
  if (loop.failure) std::rethrow_exception(loop.failure);
}

}  // namespace aftermath
