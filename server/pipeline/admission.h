// Whether the server takes work, and how many calls it has taken. Every front end admits its calls here.
#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>

#include "server/base/call_context.h"

namespace aftermath::server {

// Thread-safe.
class Admission {
 public:
  struct Release {
    void operator()(Admission* admission) const;
  };
  // Its call counts as active for as long as the ticket lives.
  using Ticket = std::unique_ptr<Admission, Release>;

  // Null once the server is draining.
  Ticket Admit();
  [[nodiscard]] int active_calls() const { return active_calls_; }

  // A server that is told to stop first fails its health checks, and later drains: it admits no more calls.
  [[nodiscard]] bool ready() const { return ready_; }
  [[nodiscard]] bool draining() const { return draining_; }
  void MarkUnready() { ready_ = false; }
  void BeginDrain();
  // After BeginDrain. Returns whether every active call ended within the time.
  bool WaitUntilIdle(Clock::duration timeout);

 private:
  std::atomic<bool> ready_ = true;
  // These two are written under the mutex.
  std::atomic<bool> draining_ = false;
  std::atomic<int> active_calls_ = 0;
  std::mutex mutex_;
  std::condition_variable idle_;
};

}  // namespace aftermath::server
