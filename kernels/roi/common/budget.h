// The limit on samples, and how the GPU divides them among rounds. A round is one batch of launches, after which the
// host looks at the deadline. How many samples a RoI takes depends on its coordinates, which only the device sees.
//
// Counting them first would cost every request a launch. So round 0 pools each RoI that is within an equal share of
// both the limit and one round's work, which is usually all of them. If it has left one out, round 1 first adds up all
// the samples, and either refuses the request or assigns each remaining RoI a round.
#pragma once

#include <cstdint>

#include "kernels/core/report.h"

namespace aftermath::roi {

// The faults of the RoI operators, in the order in which they are reported.
enum class FaultKind : uint8_t { kRoi, kMatch, kClass, kOrder, kBinSamples, kSamples };

// Counts are doubles: they are exact up to any limit that could be met, and cannot overflow.
struct Budget {
  // A round's work: some milliseconds of a GPU's time.
  static constexpr double kRoundSamples = 0x1p33;

  double limit = 0;
  double share = 0;  // The most samples that a RoI may have in round 0.
  int round = 0;
  int32_t* rounds = nullptr;  // The round of each RoI. Round 1 fills it.

  // `table` has room for an INT32 for each RoI.
  static Budget For(int64_t limit, int64_t rois, int round, void* table) {
    const auto samples = static_cast<double>(limit);
    return {samples, Min(samples, kRoundSamples) / static_cast<double>(Max<int64_t>(rois, 1)), round,
            static_cast<int32_t*>(table)};
  }

  // Whether round 0 left nothing to do, which a caller that never waits cannot know when it enqueues this round.
  [[nodiscard]] AFTERMATH_HD bool Idle(const Report& report) const { return round > 0 && !report.continues_after(0); }

  // Whether a RoI is known to belong to another round.
  [[nodiscard]] AFTERMATH_HD bool Skips(int64_t roi, const Report& report) const {
    return round > 0 && (Idle(report) || report.failed() || rounds[roi] != round);
  }

  // Whether this round pools a RoI. If round 0 leaves it out, this asks for round 1.
  [[nodiscard]] AFTERMATH_HD bool Admits(int64_t roi, double samples, Report& report) const {
    if (round > 0) return !Skips(roi, report);
    if (samples > share) report.Continue(0);
    return samples <= share;
  }

  // The same for a kernel that is not launched in round 0. In round 1 it also takes the RoIs of round 0.
  [[nodiscard]] AFTERMATH_HD bool AdmitsLate(int64_t roi, const Report& report) const {
    return !report.failed() && Max(rounds[roi], 1) == round;
  }
};

}  // namespace aftermath::roi
