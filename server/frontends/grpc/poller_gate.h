#pragma once

#include <condition_variable>
#include <mutex>
#include <vector>

namespace aftermath::server {

// Keeps between one and a few threads polling, and the rest asleep. gRPC wakes the next poller for every event, and
// each must be scheduled before the next event is read, so with many pollers the wake-ups dominate a call's
// latency.
class PollerGate {
 public:
  // Sleeps for as long as there are enough pollers.
  void Enter() {
    std::unique_lock lock(mutex_);
    while (pollers_ >= kMaxPollers) {
      Sleeper sleeper;
      sleepers_.push_back(&sleeper);
      sleeper.signal.wait(lock, [&] { return sleeper.woken; });
    }
    ++pollers_;
  }

  // The last poller to leave wakes the latest sleeper, whose caches are the warmest.
  void Leave() {
    const std::scoped_lock lock(mutex_);
    if (--pollers_ > 0 || sleepers_.empty()) return;
    sleepers_.back()->woken = true;
    sleepers_.back()->signal.notify_one();
    sleepers_.pop_back();
  }

 private:
  static constexpr int kMaxPollers = 4;

  struct Sleeper {
    std::condition_variable signal;
    bool woken = false;
  };

  std::mutex mutex_;
  int pollers_ = 0;
  std::vector<Sleeper*> sleepers_;
};

}  // namespace aftermath::server
