#pragma once

#include <chrono>
#include <optional>
#include <thread>

#include "kernels/core/cpu_context.h"

namespace aftermath::python {

// Stops work that runs without the GIL when its timeout passes, or when a signal's handler raises, as Ctrl-C's does.
class Interruption {
 public:
  explicit Interruption(std::optional<double> timeout_seconds);

  [[nodiscard]] Checkpoint checkpoint() {
    return [this] { Check(); };
  }

 private:
  using Clock = std::chrono::steady_clock;

  void Check();

  const std::optional<double> timeout_seconds_;
  const std::thread::id caller_ = std::this_thread::get_id();
  const Clock::time_point start_ = Clock::now();
  Clock::time_point signals_checked_ = start_;  // Only the caller's thread uses it.
};

}  // namespace aftermath::python
