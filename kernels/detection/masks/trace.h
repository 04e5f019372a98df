// A detection's mask as the places where it turns on and off, going down each column of the original image.
//
// The mask is where the weighted sum of the prototypes, stretched bilinearly over the image, is above 0 inside the box.
// Down one column that sum is linear between two rows of the prototypes, so it changes sign there at most once, at a
// row that one division gives. A column therefore costs its prototype rows, not its pixels, and no mask is ever dense.
// Both devices run this code, a strip of columns at a time.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/detection/boxes/geometry.h"
#include "kernels/primitives/bits.h"
#include "kernels/primitives/image_placement.h"

namespace aftermath::detection {

inline constexpr int kStripColumns = 64;
inline constexpr int kPatchCapacity = 8192;  // The sums under one strip.
inline constexpr int kMaxPrototypeSide = kPatchCapacity / 8;

// One axis of a box, in the image's pixels and in the prototypes' cells.
struct MaskAxis : AxisSampler {
  int size;   // Of the image.
  int begin;  // The pixels from here up to `end` lie in the box, in the image and in the input.
  int end;

  static AFTERMATH_HD MaskAxis Of(const AxisPlacement& placement, int cells, float low, float high) {
    const AxisSampler sampler = AxisSampler::Of(placement, cells);
    const auto pixel_at = [&](float edge) {
      return static_cast<int>(
          ceilf(Min(Max(static_cast<float>(sampler.first_pixel), edge), static_cast<float>(sampler.end_pixel))));
    };
    return {sampler, placement.size, pixel_at(low), pixel_at(high)};
  }
};

struct MaskShape {
  int image;
  MaskAxis x;
  MaskAxis y;

  [[nodiscard]] AFTERMATH_HD bool empty() const { return x.begin >= x.end || y.begin >= y.end; }
  [[nodiscard]] AFTERMATH_HD int patch_rows() const { return y.CellAfter(y.end - 1) - y.CellBefore(y.begin) + 1; }
  // In an image much smaller than the prototypes, a patch holds only the two cells beside each column.
  [[nodiscard]] AFTERMATH_HD bool sparse() const { return x.step > 2; }

  // As many as keep a patch within its capacity, with the column before the strip and a margin for rounding.
  [[nodiscard]] AFTERMATH_HD int strip_columns() const {
    const int cells = kPatchCapacity / patch_rows();
    return sparse() ? Min(cells / 2 - 1, kStripColumns)
                    : static_cast<int>(Min(static_cast<float>(cells - 4) / x.step, float{kStripColumns}));
  }

  // An empty mask has one too, for its one run.
  [[nodiscard]] AFTERMATH_HD int strips() const { return empty() ? 1 : CeilDiv(x.end - x.begin, strip_columns()); }
};

class Strip {
 public:
  AFTERMATH_HD Strip(const MaskShape& shape, int index) : shape_(shape) {
    if (shape.empty()) return;
    const MaskAxis& x = shape.x;
    const int columns = shape.strip_columns();
    begin_ = x.begin + index * columns;
    end_ = Min(begin_ + columns, x.end);
    first_sampled_ = Max(begin_ - 1, x.begin);
    left_cell_ = x.CellBefore(first_sampled_);
    top_cell_ = shape.y.CellBefore(shape.y.begin);
    patch_rows_ = shape.patch_rows();
    patch_columns_ = shape.sparse() ? 2 * (end_ - first_sampled_) : x.CellAfter(end_ - 1) - left_cell_ + 1;
  }

  [[nodiscard]] AFTERMATH_HD int columns() const { return end_ - begin_; }
  [[nodiscard]] AFTERMATH_HD bool is_last() const { return shape_.empty() || end_ == shape_.x.end; }
  [[nodiscard]] AFTERMATH_HD uint32_t image_pixels() const {
    return static_cast<uint32_t>(shape_.x.size) * shape_.y.size;
  }
  [[nodiscard]] AFTERMATH_HD int patch_size() const { return patch_rows_ * patch_columns_; }

  // Where an element of the patch lies in a prototype.
  [[nodiscard]] AFTERMATH_HD int CellOf(int element, int prototype_width) const {
    const int row = element / patch_columns_;
    const int column = element - row * patch_columns_;
    const int first = (top_cell_ + row) * prototype_width;
    if (!shape_.sparse()) return first + left_cell_ + column;
    const int pixel = first_sampled_ + column / 2;
    return first + (column % 2 == 0 ? shape_.x.CellBefore(pixel) : shape_.x.CellAfter(pixel));
  }

  // Calls flip(position) at each pixel of the strip's `column` that differs from the pixel before it, in the image's
  // column-major order. A mask that is on at the foot of the box turns off just below.
  template <class Flip>
  AFTERMATH_HD void Trace(const float* patch, int column, const Flip& flip) const {
    const MaskAxis& y = shape_.y;
    const int x = begin_ + column;
    const bool wraps = y.begin == 0 && y.end == y.size;  // Then one column runs on into the next.
    const bool was_on = wraps && x > shape_.x.begin && Walk(patch, x - 1, false, [](int) {});
    const uint32_t top = static_cast<uint32_t>(x) * y.size;
    const bool on = Walk(patch, x, was_on, [&](int row) { flip(top + row); });
    const bool ends_image = x == shape_.x.size - 1 && y.end == y.size;
    if (on && !ends_image && !(wraps && x + 1 < shape_.x.end)) flip(top + y.end);
  }

 private:
  // Calls flip(row) where column `x` of the box changes from `on`, and returns its last pixel.
  template <class Flip>
  AFTERMATH_HD bool Walk(const float* patch, int x, bool on, const Flip& flip) const {
    const int cell = shape_.x.CellBefore(x);
    const float weight = shape_.x.Position(x) - static_cast<float>(cell);
    const float* left = patch + (shape_.sparse() ? 2 * (x - first_sampled_) : cell - left_cell_);
    const float* right = left + (shape_.x.CellAfter(x) - cell);
    const auto sum = [&](int i) {
      return (1 - weight) * left[i * patch_columns_] + weight * right[i * patch_columns_];
    };

    // Several changes of sign may fall between two pixels, so a row is settled only once the next is reached.
    int row = shape_.y.begin;
    bool positive = sum(0) > 0;
    const auto advance_to = [&](int next) {
      if (next <= row) return;
      if (positive != on) flip(row);
      on = positive;
      row = next;
    };
    for (int first = 1; first < patch_rows_; first += kSignsPerWord) {
      const int count = Min(kSignsPerWord, patch_rows_ - first);
      uint32_t signs = 0;
      AFTERMATH_UNROLL(8)
      for (int i = 0; i < count; ++i) signs |= static_cast<uint32_t>(sum(first + i) > 0) << i;
      uint32_t changes = (signs ^ (signs << 1 | static_cast<uint32_t>(positive))) & ~0U >> (kSignsPerWord - count);
      for (; changes != 0; changes &= changes - 1) {
        const int below = first + LowestBit(changes);
        advance_to(RowPast(top_cell_ + below - 1, sum(below - 1), sum(below)));
        positive = !positive;
      }
    }
    advance_to(shape_.y.end);
    return on;
  }

  // The first row that has the sign of `below`, given the sums at `cell` and the cell under it. Zero is off.
  [[nodiscard]] AFTERMATH_HD int RowPast(int cell, float above, float below) const {
    const MaskAxis& y = shape_.y;
    const float share = above / (above - below);
    const float crossing = y.PixelsTo(static_cast<float>(cell) + (IsNan(share) ? 0.5F : share));
    const float row = (below > 0 ? floorf(crossing) + 1 : ceilf(crossing)) + static_cast<float>(y.first_pixel);
    return static_cast<int>(Min(Max(row, 0.0F), static_cast<float>(y.end)));
  }

  static constexpr int kSignsPerWord = 32;

  MaskShape shape_;
  int begin_ = 0;
  int end_ = 0;
  int first_sampled_ = 0;
  int left_cell_ = 0;
  int top_cell_ = 0;
  int patch_rows_ = 0;
  int patch_columns_ = 0;
};

}  // namespace aftermath::detection
