// Lets a long loop on one CPU thread answer the request's deadline.
#pragma once

#include <cstdint>

#include "kernels/core/cpu_context.h"
#include "kernels/core/portable.h"

namespace aftermath {

class Checkpoints {
 public:
  explicit Checkpoints(const CpuContext& context) : context_(context) {}

  // Counts work in steps of 1 to 50 ns. Throws if the caller has given up.
  void Spend(int64_t steps) {
    unchecked_steps_ += steps;
    if (unchecked_steps_ < kStepsBetweenChecks) return;
    unchecked_steps_ = 0;
    context_.Check();
  }

 private:
  static constexpr int64_t kStepsBetweenChecks = 1 << 18;

  const CpuContext& context_;
  int64_t unchecked_steps_ = 0;
};

// What a kernel passes to a step that it shares with the CPU.
struct NoCheckpoints {
  static AFTERMATH_HD void Spend(int64_t /*steps*/) {}
};

}  // namespace aftermath
