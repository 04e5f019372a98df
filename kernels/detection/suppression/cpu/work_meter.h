#pragma once

#include <atomic>
#include <cstdint>

#include "kernels/core/cpu_context.h"
#include "kernels/detection/task.h"

namespace aftermath::detection {

// Holds one thread's suppression to the request's deadline, and to its limit on IoU tests.
class WorkMeter {
 public:
  WorkMeter(const Task& task, const CpuContext& context, std::atomic<int64_t>& request_tests)
      : task_(task), context_(context), request_tests_(request_tests) {}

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
    exceeded_ = (request_tests_ += tests_) > task_.rules.max_tests;
    if (exceeded_) task_.report->Fail(FaultKind::kTooMuchWork, 0);
    tests_ = 0;
    steps_ = 0;
  }

  [[nodiscard]] bool exceeded() const { return exceeded_; }

 private:
  const Task& task_;
  const CpuContext& context_;
  std::atomic<int64_t>& request_tests_;
  int64_t tests_ = 0;
  size_t steps_ = 0;
  bool exceeded_ = false;
};

}  // namespace aftermath::detection
