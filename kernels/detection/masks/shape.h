// Which of an image's pixels a mask can hold, and where each samples the mask's map of cells.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/primitives/image_placement.h"

namespace aftermath::detection {

struct MaskAxis : AxisSampler {
  int size;   // Of the image.
  int begin;  // Only the pixels from here up to `end` can be in the mask.
  int end;

  // For a map that covers the model's input.
  static AFTERMATH_HD MaskAxis OverInput(const AxisPlacement& placement, int cells) {
    const AxisSampler sampler = AxisSampler::Of(placement, cells);
    return {sampler, placement.size, sampler.first_pixel, sampler.end_pixel};
  }

  // Cut off at `low` and `high` in the image.
  [[nodiscard]] AFTERMATH_HD MaskAxis Within(float low, float high) const {
    const auto pixel_at = [&](float edge) {
      return static_cast<int>(ceilf(Min(Max(static_cast<float>(begin), edge), static_cast<float>(end))));
    };
    return {*this, size, pixel_at(low), pixel_at(high)};
  }

  // For a map that covers the image from `low` to `high`. A border of one cell goes round it, so its own start at 1.
  static AFTERMATH_HD MaskAxis OverBox(int size, int cells, double low, double high) {
    const auto within = [&](double pixel) { return static_cast<int>(Min<double>(Max(pixel, 0.0), size)); };
    const auto extent = Max<double>(high - low, BatchPlacement::kMinExtent);
    const int begin = within(ceil(low - 0.5));
    const int end = high > low ? within(floor(high - 0.5) + 1) : begin;
    return {{begin, end, static_cast<float>((begin + 0.5 - low) * cells / extent + 0.5),
             static_cast<float>(cells / extent), static_cast<float>(extent / cells), 0, cells + 1},
            size,
            begin,
            end};
  }

  // How many cells lie under the pixels, of which there must be some.
  [[nodiscard]] AFTERMATH_HD int cells() const { return CellAfter(end - 1) - CellBefore(begin) + 1; }
};

// What all the masks of an image share.
struct ImageAxes {
  MaskAxis x;  // For pasted masks only the sizes are set.
  MaskAxis y;
  AxisMap x_map;  // For pasted masks whose boxes are in the input's pixels.
  AxisMap y_map;
};

struct MaskShape {
  int64_t map;  // The position of its map's first cell in the input, or of the first prototype's.
  MaskAxis x;
  MaskAxis y;

  [[nodiscard]] AFTERMATH_HD bool empty() const { return x.begin >= x.end || y.begin >= y.end; }
};

}  // namespace aftermath::detection
