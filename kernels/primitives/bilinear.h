// Bilinear sampling on both devices. It is separable, so it is written for one axis.
#pragma once

#include "kernels/core/portable.h"

namespace aftermath {

// For values that are not NaN.
AFTERMATH_HD float Clamp(float value, float lowest, float highest) {
#ifdef __CUDA_ARCH__
  return fminf(fmaxf(value, lowest), highest);
#else
  return Min(Max(lowest, value), highest);
#endif
}

// The two pixels around a position, which is first clamped to a map of at least one pixel.
struct Neighbours {
  int low;
  int high;
  float fraction;  // The weight of `high`; `low` has the rest.

  AFTERMATH_HD static Neighbours Of(float position, int size) {
    const float clamped = Clamp(position, 0, static_cast<float>(size - 1));
    const int low = static_cast<int>(clamped);
    return {low, Min(low + 1, size - 1), clamped - static_cast<float>(low)};
  }

  // Exact between equal values, so that a flat map has no largest sample.
  [[nodiscard]] AFTERMATH_HD float Mix(float at_low, float at_high) const {
    return at_low + fraction * (at_high - at_low);
  }
};

// The value between four pixels; `pixel(y, x)` reads one.
template <class Pixel>
AFTERMATH_HD float Interpolate(const Neighbours& y, const Neighbours& x, const Pixel& pixel) {
  return y.Mix(x.Mix(pixel(y.low, x.low), pixel(y.low, x.high)), x.Mix(pixel(y.high, x.low), pixel(y.high, x.high)));
}

}  // namespace aftermath
