// Waits for a socket's next message without the 30 us that a sleeping thread takes to wake, and without a spinning
// core.
//
// A caller that loops over frames or requests sends each message about as long after the last as the one before, and
// gets each reply after about the same time. So the thread sleeps until a margin before that moment, polls until a
// margin after it, and then sleeps for good. Where polling misses, because the times vary or the other end needs this
// very core, more and more waits go without it.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>

namespace aftermath::wire {

// Covers the kernel's 50 us of timer slack, the wake-up, and the jitter of a model's frame.
inline constexpr std::chrono::microseconds kDefaultPollMargin{150};

// Keeps half of a process's cores free of polling. Thread-safe.
class PollingCores {
 public:
  explicit PollingCores(int cores) : free_(cores / 2) {}

  [[nodiscard]] bool TryTake() {
    for (int free = free_; free > 0;) {
      if (free_.compare_exchange_weak(free, free - 1)) return true;
    }
    return false;
  }
  void GiveBack() { ++free_; }

 private:
  std::atomic<int> free_;
};

// For one socket. Tests supply their own clock.
template <class Clock = std::chrono::steady_clock>
class ArrivalPoller {
 public:
  using Time = Clock::time_point;

  // With a margin of zero it only sleeps.
  ArrivalPoller(Clock::duration margin, PollingCores& cores) : margin_(margin), cores_(&cores) {}

  // As UnixSocket::AwaitInput.
  template <class Socket>
  bool AwaitInput(const Socket& socket, Time deadline) {
    const Time start = Clock::now();
    const bool polls = margin_.count() > 0 && waits_to_skip_ == 0;
    waits_to_skip_ = std::max(waits_to_skip_ - 1, 0);
    const bool arrived = (polls && PollAround(start + last_wait_, socket, deadline)) || socket.AwaitInput(deadline);
    last_wait_ = Clock::now() - start;
    return arrived;
  }

 private:
  static constexpr int kMaxPenalty = 255;

  template <class Socket>
  bool PollAround(Time expected, const Socket& socket, Time deadline) {
    if (last_wait_ > margin_ && socket.AwaitInput(std::min(expected - margin_, deadline))) return true;
    if (!cores_->TryTake()) return false;
    bool arrived = false;
    for (const Time end = std::min(expected + margin_, deadline); !arrived && Clock::now() < end;) {
      arrived = socket.AwaitInput(Time());
    }
    cores_->GiveBack();
    penalty_ = arrived ? penalty_ * 7 / 8 : std::min(2 * penalty_ + 1, kMaxPenalty);
    waits_to_skip_ = arrived ? 0 : penalty_;
    return arrived;
  }

  Clock::duration margin_;
  PollingCores* cores_;
  Clock::duration last_wait_{};
  int penalty_ = 0;  // The waits that the next miss costs.
  int waits_to_skip_ = 0;
};

}  // namespace aftermath::wire
