#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "kernels/core/cpu_context.h"

namespace aftermath::detection {

// Holds one thread's suppression to the request's deadline, and to a number of IoU tests for the whole request.
class WorkMeter {
 public:
  WorkMeter(const CpuContext& context, std::atomic<int64_t>& request_tests, int64_t max_tests)
      : context_(context), request_tests_(request_tests), max_tests_(max_tests) {}

  // Counts tests as the limit defines them, including those that the broad phase avoided.
  void Count(int tests) { tests_ += tests; }

  // Counts the work really done, in steps of about one exact test, and checks the limits every so often.
  void Spend(size_t steps) {
    constexpr size_t kStepsBetweenChecks = 1 << 13;
    steps_ += steps;
    if (steps_ >= kStepsBetweenChecks) Settle();
  }

  void Settle() {
    context_.Check();
    exceeded_ = (request_tests_ += tests_) > max_tests_;
    tests_ = 0;
    steps_ = 0;
  }

  [[nodiscard]] bool exceeded() const { return exceeded_; }

 private:
  const CpuContext& context_;
  std::atomic<int64_t>& request_tests_;
  const int64_t max_tests_;
  int64_t tests_ = 0;
  size_t steps_ = 0;
  bool exceeded_ = false;
};

}  // namespace aftermath::detection
