#include "kernels/primitives/elementary.h"

#include <gtest/gtest.h>

#include <random>

#include "kernels/core/element.h"

namespace aftermath {
namespace {

TEST(Elementary, MatchesTheStandardLibrary) {
  std::mt19937 random(1);
  std::uniform_real_distribution<float> uniform(-87, 88);
  for (int i = 0; i < 5000; ++i) {
    const float x = uniform(random);
    ASSERT_FLOAT_EQ(Exp(x), std::exp(x));
    ASSERT_FLOAT_EQ(Log(std::exp(x)), std::log(std::exp(x)));
    ASSERT_NEAR(RotationBy(x).cos, std::cos(x), 1e-7);
    ASSERT_NEAR(RotationBy(x).sin, std::sin(x), 1e-7);
  }
  EXPECT_EQ(Exp(-INFINITY), 0);
  EXPECT_EQ(Exp(100), INFINITY);
}

TEST(Fp16, WidensExactlyAndNarrowsToTheNearestEven) {
  EXPECT_EQ(Widen(Fp16{0x0001}), 0x1p-24F);
  EXPECT_EQ(Widen(Fp16{0xfbff}), -65504);
  EXPECT_EQ(Narrow<Fp16>(65520).bits, 0x7c00);
  for (uint16_t bits = 0; bits < 0x7bff; ++bits) {
    const float low = Widen(Fp16{bits});
    const float high = Widen(Fp16{static_cast<uint16_t>(bits + 1)});
    ASSERT_EQ(Narrow<Fp16>(low).bits, bits);
    ASSERT_EQ(Narrow<Fp16>((low + high) / 2).bits, bits + bits % 2);
  }
}

}  // namespace
}  // namespace aftermath
