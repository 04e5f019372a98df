#pragma once

#include <atomic>
#include <cstddef>
#include <exception>
#include <span>
#include <string_view>

#include "kernels/runtime/job.h"
#include "server/monitoring/phases.h"

namespace aftermath::server {

// What the executor needs of one request: where its inputs come from, and where its results go.
class Task {
 public:
  explicit Task(Clock::time_point deadline) : deadline_(deadline) {}
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;
  virtual ~Task() = default;

  // For a profiler's timeline.
  [[nodiscard]] virtual std::string_view name() const { return "request"; }
  // Called when the request has its memory, at the start of each attempt.
  virtual void OnStart() {}
  // Called at every checkpoint, and may throw to stop the work.
  virtual void CheckTimeout() const {}
  // Writes an input that the plan has no data for. Called again in each attempt.
  virtual void Stage(const Input& input, std::span<std::byte> staging, const CpuContext& context) = 0;
  // Called before Stage. Returns whether it wrote the input into Job::StagingForRuns instead.
  virtual bool StageAsRuns(const Input& /*input*/, Job& /*job*/, const CpuContext& /*context*/) { return false; }
  // Takes the results out of the request's memory, which goes to another request next.
  virtual void Collect(std::span<const Result> results) = 0;
  // Called exactly once, when that memory is free again. `failure` is null after a Collect that returned.
  virtual void Finish(std::exception_ptr failure) noexcept = 0;

  // Complete once Finish is called.
  [[nodiscard]] const PhaseTimes& phases() const { return phases_; }

 private:
  friend class Executor;

  const Clock::time_point deadline_;
  std::atomic<bool> cancelled_ = false;
  PhaseTimes phases_;
};

}  // namespace aftermath::server
