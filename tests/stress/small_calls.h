#pragma once

#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "tests/stress/proofs.h"

namespace aftermath::test {

// Bystanders: a few clients that make about a thousand small calls a second between them, at random moments.
class SmallCalls {
 public:
  struct Summary {
    size_t calls;
    size_t failures;
    Seconds median;
    Seconds p99;
    Seconds slowest;

    [[nodiscard]] std::string ToString() const;
  };

  explicit SmallCalls(const std::string& address);

  Summary Stop();

 private:
  void Call(const std::string& address, int seed, const std::stop_token& stop);

  std::mutex mutex_;
  std::vector<Seconds> latencies_;
  size_t failures_ = 0;
  std::vector<std::jthread> clients_;
};

}  // namespace aftermath::test
