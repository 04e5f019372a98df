// An exponential for every pixel of a map. It gives the same bits on both devices, as Exp of elementary.h does, but
// stays in FP32, which is several times quicker, and is right to 3 parts in 10^7.
#pragma once

#include <cstdint>
#include <numbers>

#include "kernels/primitives/bilinear.h"

namespace aftermath {
namespace float_exp {

// Arguments count as at most this far from zero, which keeps results and their reciprocals normal numbers.
inline constexpr float kReach = 80;
// Adding this rounds to a whole number, and leaves that in the low bits.
inline constexpr float kRounder = 0x1.8p23F;
// The first part of ln 2 has few bits, so its product with a whole number is exact.
inline constexpr float kLn2High = 355.0F / 512;
inline constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);
inline constexpr int kDegree = 6;
inline constexpr int kMantissaBits = 23;

AFTERMATH_HD constexpr float Coefficient(int power) {
  int factorial = 1;
  for (int factor = 2; factor <= power; ++factor) factorial *= factor;
  return 1.0F / static_cast<float>(factorial);
}

}  // namespace float_exp

AFTERMATH_HD float FloatExp(float value) {
  using float_exp::kRounder;
  const float x = Clamp(value, -float_exp::kReach, float_exp::kReach);
  const float rounded = x * std::numbers::log2e_v<float> + kRounder;
  const float twos = rounded - kRounder;
  const float rest = (x - twos * float_exp::kLn2High) - twos * float_exp::kLn2Low;
  float series = float_exp::Coefficient(float_exp::kDegree);
  AFTERMATH_UNROLL(8)
  for (int power = float_exp::kDegree - 1; power >= 0; --power) series = series * rest + float_exp::Coefficient(power);
  return BitCast<float>(BitCast<uint32_t>(series) + (BitCast<uint32_t>(rounded) << float_exp::kMantissaBits));
}

AFTERMATH_HD float OneOverSigmoid(float logit) { return 1 + FloatExp(-logit); }

}  // namespace aftermath
