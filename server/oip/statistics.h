#pragma once

#include <cstdint>
#include <mutex>

#include "inference/inference.pb.h"
#include "server/executor/task.h"

namespace aftermath::server::oip {

// When a request passed from each phase to the next.
struct Timeline {
  Clock::time_point arrived;
  Clock::time_point started;
  Clock::time_point staged;
  Clock::time_point computed;
};

// One model's, as Triton's statistics extension reports them. Thread-safe.
class Statistics {
 public:
  // Each is called as the request ends.
  void AddSuccess(const Timeline& timeline);
  void AddFailure(Clock::time_point arrived);

  [[nodiscard]] inference::ModelStatistics Snapshot() const;

 private:
  mutable std::mutex mutex_;
  inference::ModelStatistics totals_ = Zeros();

  static inference::ModelStatistics Zeros();
};

}  // namespace aftermath::server::oip
