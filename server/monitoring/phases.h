// Where a request's time goes, for the metrics, the log and a profiler's timeline.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string_view>

#include "server/base/call_context.h"

namespace aftermath::server {

// Copies are those between messages and the request's host memory. Transfers to and from the GPU are enqueued with the
// kernels and waited for once, so they are part of computing.
enum class Phase : uint8_t { kQueue, kCopyIn, kCompute, kCopyOut };

inline constexpr std::array kPhases = {Phase::kQueue, Phase::kCopyIn, Phase::kCompute, Phase::kCopyOut};

// A request that is restarted passes through its phases again, and their times add up.
class PhaseTimes {
 public:
  // Ends the current phase, and starts `phase` if there is one.
  void Enter(std::optional<Phase> phase);

  // Nothing if the request has not been through the phase.
  [[nodiscard]] std::optional<Clock::duration> operator[](Phase phase) const {
    return spent_.at(static_cast<size_t>(phase));
  }

 private:
  std::array<std::optional<Clock::duration>, kPhases.size()> spent_;
  std::optional<Phase> current_;
  Clock::time_point since_;
};

// An NVTX range on this thread. It costs almost nothing unless a profiler is attached.
class ProfilerRange {
 public:
  explicit ProfilerRange(std::string_view name);
  ProfilerRange(const ProfilerRange&) = delete;
  ProfilerRange& operator=(const ProfilerRange&) = delete;
  ~ProfilerRange();
};

// A phase that begins and ends on one thread.
class ScopedPhase {
 public:
  ScopedPhase(PhaseTimes& times, Phase phase);
  ScopedPhase(const ScopedPhase&) = delete;
  ScopedPhase& operator=(const ScopedPhase&) = delete;
  ~ScopedPhase() { times_.Enter(std::nullopt); }

 private:
  PhaseTimes& times_;
  ProfilerRange range_;
};

}  // namespace aftermath::server
