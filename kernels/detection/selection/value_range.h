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

}  // namespace aftermath::detection
