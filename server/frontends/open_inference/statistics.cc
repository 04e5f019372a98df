#include "server/frontends/open_inference/statistics.h"

#include <chrono>

namespace aftermath::server::open_inference {
namespace {

void Add(inference::StatisticDuration& total, Clock::duration time) {
  total.set_count(total.count() + 1);
  total.set_ns(total.ns() + std::chrono::nanoseconds(time).count());
}

}  // namespace

// perf_analyzer reads every part, whether or not it has counted anything.
inference::ModelStatistics Statistics::Zeros() {
  inference::ModelStatistics zeros;
  inference::InferStatistics& parts = *zeros.mutable_inference_stats();
  for (auto* part : {parts.mutable_success(), parts.mutable_fail(), parts.mutable_queue(),
                     parts.mutable_compute_input(), parts.mutable_compute_infer(), parts.mutable_compute_output()}) {
    part->Clear();
  }
  return zeros;
}

void Statistics::Count(const RequestOutcome& outcome) {
  const auto since_1970 = std::chrono::system_clock::now().time_since_epoch();
  const std::scoped_lock lock(mutex_);
  inference::InferStatistics& parts = *totals_.mutable_inference_stats();
  if (outcome.code != StatusCode::kOk) return Add(*parts.mutable_fail(), outcome.total);
  Add(*parts.mutable_success(), outcome.total);
  Add(*parts.mutable_queue(), *outcome.phases[Phase::kQueue]);
  Add(*parts.mutable_compute_input(), *outcome.phases[Phase::kCopyIn]);
  Add(*parts.mutable_compute_infer(), *outcome.phases[Phase::kCompute]);
  Add(*parts.mutable_compute_output(), *outcome.phases[Phase::kCopyOut]);
  totals_.set_inference_count(parts.success().count());
  totals_.set_execution_count(parts.success().count());
  totals_.set_last_inference(std::chrono::duration_cast<std::chrono::milliseconds>(since_1970).count());
}

inference::ModelStatistics Statistics::Snapshot() const {
  const std::scoped_lock lock(mutex_);
  return totals_;
}

}  // namespace aftermath::server::open_inference
