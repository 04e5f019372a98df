// Undoing the resize that fitted an image to the network's input.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/core/element.h"

namespace aftermath::detection {

enum class Resize : uint8_t { kLetterbox, kTopLeft, kStretch };

struct AxisMap {
  float scale;  // From the model's units to the input's pixels.
  float pad;
  float gain;
  float size;

  [[nodiscard]] AFTERMATH_HD float Length(float length) const { return length * scale / gain; }
  [[nodiscard]] AFTERMATH_HD float Unclipped(float place) const { return (place * scale - pad) / gain; }
  [[nodiscard]] AFTERMATH_HD float Clipped(float place) const { return Min(Max(Unclipped(place), 0.0F), size); }
};

struct ImageMap {
  AxisMap x;
  AxisMap y;
};

struct ImageFit {
  static constexpr int kMaxSize = 1 << 24;  // A float holds every size up to this.

  AnyArray sizes;  // Height and width of each image; without them coordinates stay as they are.
  int input_height;
  int input_width;
  Resize resize;
  bool normalized;  // The model's coordinates run from 0 to 1.

  [[nodiscard]] AFTERMATH_HD bool IsValidSize(int64_t position) const {
    const int64_t size = sizes.Integer(position);
    return size > 0 && size <= kMaxSize;
  }

  [[nodiscard]] AFTERMATH_HD_RARE ImageMap Map(int image) const {
    const auto height = static_cast<double>(sizes.Integer(int64_t{2} * image));
    const auto width = static_cast<double>(sizes.Integer(int64_t{2} * image + 1));
    const double gain = Min(input_height / height, input_width / width);
    return {Axis(input_width, width, gain), Axis(input_height, height, gain)};
  }

  // The input's pixels before an image that fills `content` of them.
  [[nodiscard]] AFTERMATH_HD double Pad(double input, double content) const {
    return resize == Resize::kLetterbox ? rint((input - content) / 2 - 0.1) + 0.0 : 0;
  }

 private:
  [[nodiscard]] AFTERMATH_HD AxisMap Axis(double input, double original, double gain) const {
    const auto size = static_cast<float>(original);
    if (resize == Resize::kStretch) {
      return normalized ? AxisMap{size, 0, 1, size} : AxisMap{1, 0, static_cast<float>(input / original), size};
    }
    const double pad = Pad(input, rint(original * gain));
    return {normalized ? static_cast<float>(input) : 1, static_cast<float>(pad), static_cast<float>(gain), size};
  }
};

}  // namespace aftermath::detection
