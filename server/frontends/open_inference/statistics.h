#pragma once

#include <cstdint>
#include <mutex>

#include "inference/inference.pb.h"
#include "server/monitoring/outcome.h"

namespace aftermath::server::open_inference {

// One model's counts and times, as Triton's statistics extension reports them. Thread-safe.
class Statistics {
 public:
  void Count(const RequestOutcome& outcome);

  [[nodiscard]] inference::ModelStatistics Snapshot() const;

 private:
  mutable std::mutex mutex_;
  inference::ModelStatistics totals_ = Zeros();

  static inference::ModelStatistics Zeros();
};

}  // namespace aftermath::server::open_inference
