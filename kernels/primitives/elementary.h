// Elementary functions that give the same bits on both devices, which the two maths libraries do not. They use only
// IEEE operations in double, so the float result is nearly always the correctly rounded one.
#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>

#include "kernels/core/portable.h"

namespace aftermath {

AFTERMATH_HD float Exp(float value) {
  if (IsNan(value)) return value;
  const double x = Min(Max(value, -110.0F), 90.0F);  // Beyond these a float is 0 or infinite.
  const double twos = rint(x * std::numbers::log2e);
  const double rest = x - twos * std::numbers::ln2;
  // The series' even and odd powers do not wait for each other.
  double even = 1.0 / 3628800;  // 1 / 10!
  double odd = 1.0 / 362880;
  AFTERMATH_UNROLL(4)
  for (int power = 8, factorial = 40320; power > 0; factorial /= power * (power - 1), power -= 2) {
    even = even * (rest * rest) + 1.0 / factorial;
    odd = odd * (rest * rest) + 1.0 * power / factorial;
  }
  const double series = 1 + (odd * rest + even * (rest * rest));
  return static_cast<float>(series * BitCast<double>(int64_t{static_cast<int>(twos) + 1023} << 52));
}

// For a positive, finite value.
AFTERMATH_HD float Log(float value) {
  const auto bits = BitCast<int64_t>(static_cast<double>(value));
  const int64_t twos = (bits - BitCast<int64_t>(std::numbers::sqrt2 / 2)) >> 52;
  const auto near_one = BitCast<double>(bits - twos * (int64_t{1} << 52));
  const double ratio = (near_one - 1) / (near_one + 1);
  double series = 0;
  AFTERMATH_UNROLL(16)
  for (int power = 13; power > 0; power -= 2) series = series * (ratio * ratio) + 1.0 / power;
  return static_cast<float>(2 * ratio * series + static_cast<double>(twos) * std::numbers::ln2);
}

struct Rotation {
  float cos;
  float sin;
};

// For a finite angle.
AFTERMATH_HD Rotation RotationBy(float radians) {
  const double turns = radians * (std::numbers::inv_pi / 2);
  const double x = (turns - rint(turns)) * (2 * std::numbers::pi);
  double cos = 1;
  double sin_over_x = 1;
  AFTERMATH_UNROLL(16)
  for (int power = 24; power > 0; power -= 2) {
    cos = 1 - cos * (x * x * (1.0 / (power * (power - 1))));
    sin_over_x = 1 - sin_over_x * (x * x * (1.0 / (power * (power + 1))));
  }
  return {static_cast<float>(cos), static_cast<float>(sin_over_x * x)};
}

}  // namespace aftermath
