// The feature maps that RoIs are pooled from.
#pragma once

#include <cstdint>

#include "kernels/core/element.h"

namespace aftermath::roi {

// A batch of maps in either layout. One image has few enough values for 32-bit offsets.
struct Features {
  static constexpr int64_t kMaxImageValues = int64_t{1} << 30;
  // FP32 coordinates tell pixels apart up to here.
  static constexpr int kMaxSide = 1 << 24;

  AnyArray values;
  int64_t images = 0;
  int channels = 0;
  int height = 0;
  int width = 0;
  bool channels_last = false;

  [[nodiscard]] AFTERMATH_HD int pixels() const { return height * width; }
  [[nodiscard]] AFTERMATH_HD int channel_stride() const { return channels_last ? 1 : pixels(); }
  [[nodiscard]] AFTERMATH_HD int pixel_stride() const { return channels_last ? channels : 1; }

  // Where a channel's first pixel lies in `values`.
  [[nodiscard]] AFTERMATH_HD int64_t Start(int64_t image, int channel) const {
    return image * channels * pixels() + int64_t{channel} * channel_stride();
  }
};

}  // namespace aftermath::roi
