#pragma once

#include <cmath>

#include "kernels/core/portable.h"

namespace aftermath::detection {

// Both ends are included, and NaN never is.
struct ValueRange {
  float lowest = -INFINITY;
  float highest = INFINITY;

  [[nodiscard]] AFTERMATH_HD bool Contains(float value) const { return value >= lowest && value <= highest; }
};

// Half precision and dequantisation can put a probability slightly outside 0 to 1.
inline constexpr float kRoundingSlack = 1.0F / 16;
inline constexpr ValueRange kProbabilities{-kRoundingSlack, 1 + kRoundingSlack};

}  // namespace aftermath::detection
