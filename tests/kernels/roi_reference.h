// The RoI operators written plainly, sample by sample, and seeded inputs for them. Shares no code with the kernels.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <cstdint>
#include <initializer_list>
#include <random>
#include <vector>

#include "tests/support/tensor.h"

namespace aftermath::test {

struct Plane {
  const float* values;
  int height;
  int width;

  [[nodiscard]] float At(int y, int x) const { return values[y * width + x]; }
};

// x1, y1, x2, y2.
using Corners = std::array<float, 4>;

struct Bins {
  int height;
  int width;
  float scale = 1;
  int ratio = 0;
  bool aligned = false;
};

// Each appends one plane's bins in row-major order.
void PlainRoiPool(const Plane& plane, const Corners& box, const Bins& bins, std::vector<float>& pooled);
void PlainRoiAlign(const Plane& plane, const Corners& box, const Bins& bins, std::vector<float>& pooled);

// Every sample of one bin of a quad, in row-major order. None if the quad has a side of no length.
std::vector<double> PlainQuadSamples(const Plane& plane, const float* quad, int order, const Bins& grid, int bin);

class RoiInputs {
 public:
  explicit RoiInputs(unsigned seed) : engine_(seed) {}

  int Int(int lowest, int highest) { return std::uniform_int_distribution(lowest, highest)(engine_); }
  float Real(float lowest, float highest) { return std::uniform_real_distribution(lowest, highest)(engine_); }

  template <class T>
  T OneOf(std::initializer_list<T> choices) {
    return choices.begin()[Int(0, static_cast<int>(choices.size()) - 1)];
  }

  // Values from -1 to 1.
  Tensor Noise(const Shape& shape, DType dtype = DType::kFp32);
  // Most lie on the map; others leave it, or are inverted, empty, tiny or on whole coordinates.
  Corners Box(float height, float width);

 private:
  std::mt19937 engine_;
};

Tensor ChannelsLast(const Tensor& channels_first);

// Whether each value is within `tolerance`, beside the rounding to its own type.
testing::AssertionResult IsNear(const Tensor& actual, const std::vector<float>& expected, double tolerance = 1e-5);

}  // namespace aftermath::test
