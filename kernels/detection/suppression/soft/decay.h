// Soft-NMS. The candidate with the best current score is kept with that score, and lowers the scores of those that it
// overlaps. This repeats until none is left above its score threshold. So each score is multiplied by its weights in
// the order of the results, and the results are in the order of their final scores.
#pragma once

#include <cstdint>

#include "kernels/detection/boxes/source.h"
#include "kernels/detection/rules.h"
#include "kernels/primitives/float_exp.h"

namespace aftermath::detection {

enum class SoftNms : uint8_t { kNone, kLinear, kGaussian };

// Candidates' scores are above zero, so this one marks those that have been kept or dropped.
inline constexpr float kGone = 0;

struct Decay {
  SoftNms kind = SoftNms::kNone;
  float sigma = 0;

  explicit operator bool() const { return kind != SoftNms::kNone; }

  // What a kept box leaves of a score.
  [[nodiscard]] AFTERMATH_HD float Apply(float score, float min_score, float overlap, const Metric& metric) const {
    if (!(overlap > metric.lowest_threshold)) return score;
    const float lowered = score * (kind == SoftNms::kGaussian ? FloatExp(-(overlap * overlap) / sigma) : 1 - overlap);
    return lowered >= min_score ? lowered : kGone;
  }
};

// A label that is too large for a key is read from the input again, where its sender may have changed it.
AFTERMATH_HD float MinScoreOf(const Filter& filter, int label) {
  return filter.MinScore(Min(label, filter.class_min_scores.size - 1));
}

AFTERMATH_HD Key WithScoreBits(Key key, uint32_t bits) { return Key{bits} << 32 | (key & UINT32_MAX); }

// The tests that an image takes if each kept box meets all the remaining candidates.
AFTERMATH_HD int64_t SoftTests(int candidates, const Rules& rules) {
  return Pairs(candidates) - Pairs(candidates - Min(candidates, rules.max_kept));
}

}  // namespace aftermath::detection
