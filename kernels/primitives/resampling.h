// Bilinear samples of a small map at an image's pixels, with the same bits on both devices.
//
// A sample mixes four cells with weights that are never negative, so it lies between the least and the greatest of
// them, but for rounding. That lets an operator decide all the pixels between four cells without sampling them.
#pragma once

#include <cmath>

#include "kernels/primitives/bilinear.h"
#include "kernels/primitives/image_placement.h"

namespace aftermath {

// Cells count as at most this large, so that an infinity with a weight of zero gives no NaN.
inline constexpr float kLargestCell = 0x1p120F;

AFTERMATH_HD float Saturate(float cell) { return Clamp(cell, -kLargestCell, kLargestCell); }

// On one axis, a pixel lies `fraction` of the way from `cell` to the next.
struct Tap {
  int cell;
  float fraction;

  static AFTERMATH_HD Tap Of(const AxisSampler& sampler, int pixel) {
    const float position = sampler.Position(pixel);
    const int cell = static_cast<int>(position);
    return {cell, position - static_cast<float>(cell)};
  }
};

// Samples mix along x first, and then along y. Unlike Neighbours::Mix, this never falls when either value rises.
AFTERMATH_HD float Mix(float at_cell, float at_next, float fraction) {
  return (1 - fraction) * at_cell + fraction * at_next;
}

// A sample is off by at most 6 parts in 2^24 of its cells, or by a few subnormal steps.
inline constexpr float kRelativeMargin = 0x1p-19F;
inline constexpr float kAbsoluteMargin = 0x1p-100F;

// Where four cells are all below this, every sample is strictly below that of four cells that are all at least `least`.
// It is -infinity where saturation could make the two equal.
AFTERMATH_HD float SurelyBelow(float least) {
  const float saturated = Saturate(least);
  const float below = saturated - (fabsf(saturated) * kRelativeMargin + kAbsoluteMargin);
  return below < -kLargestCell ? -INFINITY : below;
}

struct ImageSampler {
  AxisSampler x;
  AxisSampler y;

  static AFTERMATH_HD ImageSampler Of(const ImagePlacement& placement, int height, int width) {
    return {AxisSampler::Of(placement.x, width), AxisSampler::Of(placement.y, height)};
  }
};

}  // namespace aftermath
