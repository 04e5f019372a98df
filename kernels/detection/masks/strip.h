// Finds a mask's edges: the rows where it turns on and off, going down each column of the original image.
//
// A mask is where a map of cells, stretched bilinearly over the image, is positive. A column mixes two columns of
// cells. Where those agree in sign so does the mix, which settles 32 rows of cells with one AND. Between two rows of
// cells the sample is linear, so it changes sign at most once, at a row that one division gives. A column therefore
// costs its edges, not its pixels, and no mask is ever dense. Both devices run this code, a strip of columns at a time.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "kernels/detection/masks/maps.h"
#include "kernels/detection/masks/shape.h"
#include "kernels/primitives/bits.h"

namespace aftermath::detection {

inline constexpr int kSignsPerWord = 32;
inline constexpr int kMaxPatchColumns = 256;
inline constexpr int kGpuPatchCells = 8192;
inline constexpr int kGpuStripColumns = 256;
// A patch has at least four columns, two for a strip's only column and two for the one before it.
inline constexpr int kMaxMapHeight = kGpuPatchCells / 4;

constexpr int SignWordsFor(int patch_cells) { return patch_cells / kSignsPerWord + kMaxPatchColumns; }

// The cells under a strip, in rows, seen from one level.
struct Patch {
  const float* cells;
  const uint32_t* signs;  // For each 32 rows and each column: which cells are inside.
  float level;
  float highest_outside;  // After subtracting the level.

  [[nodiscard]] AFTERMATH_HD bool IsInside(float value) const { return value > highest_outside; }
};

// A patch with the samples of a few neighbouring columns worked out beforehand, as the CPU does where edges are many.
struct SampledPatch : Patch {
  static constexpr int kColumns = 16;

  int first_column;
  const uint32_t* sample_signs;  // For each 32 rows and each of those columns.
  const int* rows_past;          // For each row but the first, and each of those columns.
};

// How masks are cut into strips.
struct StripLimits {
  int columns;
  int patch_cells;

  // If this holds, a patch has only the two cells beside each of its strip's columns.
  static AFTERMATH_HD bool IsSparse(const MaskShape& shape) {
    return shape.x.step > 2 || shape.y.cells() > kGpuPatchCells / 8;
  }

  // As many as keep a patch within its capacity, with the column before the strip and a margin for rounding.
  [[nodiscard]] AFTERMATH_HD int ColumnsOf(const MaskShape& shape) const {
    const int cells = Min(patch_cells / shape.y.cells(), kMaxPatchColumns);
    if (IsSparse(shape)) return Min(cells / 2 - 1, columns);
    return static_cast<int>(Min(static_cast<float>(cells - 4) / shape.x.step, static_cast<float>(columns)));
  }

  // An empty mask has one too, for its one run.
  [[nodiscard]] AFTERMATH_HD int StripsOf(const MaskShape& shape) const {
    return shape.empty() ? 1 : CeilDiv(shape.x.end - shape.x.begin, ColumnsOf(shape));
  }
};

// What a column's edges say of it.
struct ColumnExtent {
  int area = 0;
  int top = INT32_MAX;
  int bottom = 0;

  // Edges come in pairs, so the alternating sum of their rows is the area.
  AFTERMATH_HD void See(int edge) {
    area = edge - area;
    top = Min(top, edge);
    bottom = edge;
  }
};

class Strip {
 public:
  // The two columns of the patch that a column of the image mixes, and the weight of the second.
  struct Taps {
    int left;
    int right;
    float weight;
  };
  // Likewise for rows.
  struct RowTaps {
    int upper;
    int lower;
    float weight;
  };

  AFTERMATH_HD Strip(const MaskShape& shape, const StripLimits& limits, int index) : shape_(shape) {
    if (shape.empty()) return;
    const MaskAxis& x = shape.x;
    const int columns = limits.ColumnsOf(shape);
    sparse_ = StripLimits::IsSparse(shape);
    begin_ = x.begin + index * columns;
    end_ = Min(begin_ + columns, x.end);
    first_sampled_ = Max(begin_ - 1, x.begin);
    left_cell_ = x.CellBefore(first_sampled_);
    top_cell_ = shape.y.CellBefore(shape.y.begin);
    patch_rows_ = shape.y.cells();
    patch_columns_ = sparse_ ? 2 * (end_ - first_sampled_) : x.CellAfter(end_ - 1) - left_cell_ + 1;
  }

  [[nodiscard]] AFTERMATH_HD const MaskShape& shape() const { return shape_; }
  [[nodiscard]] AFTERMATH_HD int begin() const { return begin_; }
  [[nodiscard]] AFTERMATH_HD int end() const { return end_; }
  [[nodiscard]] AFTERMATH_HD bool is_last() const { return shape_.empty() || end_ == shape_.x.end; }
  [[nodiscard]] AFTERMATH_HD bool sparse() const { return sparse_; }
  [[nodiscard]] AFTERMATH_HD int patch_rows() const { return patch_rows_; }
  [[nodiscard]] AFTERMATH_HD int patch_columns() const { return patch_columns_; }
  [[nodiscard]] AFTERMATH_HD int sign_rows() const { return CeilDiv(patch_rows_, kSignsPerWord); }

  // Where a row or column of the patch lies in the map.
  [[nodiscard]] AFTERMATH_HD int MapRow(int row) const { return top_cell_ + row; }
  [[nodiscard]] AFTERMATH_HD int MapColumn(int column) const {
    if (!sparse_) return left_cell_ + column;
    const int pixel = first_sampled_ + column / 2;
    return column % 2 == 0 ? shape_.x.CellBefore(pixel) : shape_.x.CellAfter(pixel);
  }

  [[nodiscard]] AFTERMATH_HD Taps TapsOf(int x) const {
    const int cell = shape_.x.CellBefore(x);
    const int left = sparse_ ? 2 * (x - first_sampled_) : cell - left_cell_;
    return {left, left + shape_.x.CellAfter(x) - cell, shape_.x.Position(x) - static_cast<float>(cell)};
  }

  [[nodiscard]] AFTERMATH_HD RowTaps RowTapsOf(int y) const {
    const int cell = shape_.y.CellBefore(y);
    return {cell - top_cell_, shape_.y.CellAfter(y) - top_cell_, shape_.y.Position(y) - static_cast<float>(cell)};
  }

  static AFTERMATH_HD float Mix(float first, float second, float weight) {
    return (1 - weight) * first + weight * second;
  }

  // A column's sample, less the level, at a row of the patch.
  [[nodiscard]] AFTERMATH_HD float Across(const Patch& patch, const Taps& taps, int row) const {
    const float* cells = patch.cells + row * patch_columns_;
    return Mix(cells[taps.left] - patch.level, cells[taps.right] - patch.level, taps.weight);
  }

  [[nodiscard]] AFTERMATH_HD bool HoldsLastRow(const Patch& patch, const Taps& taps) const {
    const RowTaps rows = RowTapsOf(shape_.y.end - 1);
    return patch.IsInside(Mix(Across(patch, taps, rows.upper), Across(patch, taps, rows.lower), rows.weight));
  }

  // Calls edge(row) with the first row of each run of column `x`, and with the row after its last.
  template <class AnyPatch, class Edge>
  AFTERMATH_HD void FindEdges(const AnyPatch& patch, int x, const Edge& edge) const {
    const Taps taps = TapsOf(x);
    // Several changes of sign may fall between two pixels, so a row is settled only once the next is reached.
    int row = shape_.y.begin;
    bool on = false;
    bool inside = false;
    const auto advance_to = [&](int next) {
      if (next <= row) return;
      if (inside != on) edge(row);
      on = inside;
      row = next;
    };
    AFTERMATH_UNROLL(1)
    for (int first = 0; first < patch_rows_; first += kSignsPerWord) {
      const uint32_t signs = SignsOf(patch, x, taps, first);
      if (first == 0) inside = (signs & 1) != 0;
      for (uint32_t changes = ChangesOf(signs, inside, first); changes != 0; changes &= changes - 1) {
        advance_to(FirstRowPast(patch, x, taps, first + LowestBit(changes), !inside));
        inside = !inside;
      }
    }
    // The last row is sampled, so that the next column can learn it cheaply and is sure to agree.
    advance_to(shape_.y.end - 1);
    inside = HoldsLastRow(patch, taps);
    advance_to(shape_.y.end);
    if (on) edge(shape_.y.end);
  }

  // Nearly always at least the edges of column `x`, and seldom many more, without finding their rows.
  template <class AnyPatch>
  [[nodiscard]] int EstimateEdges(const AnyPatch& patch, int x) const {
    const Taps taps = TapsOf(x);
    int changes = 0;
    bool inside = false;
    for (int first = 0; first < patch_rows_; first += kSignsPerWord) {
      const uint32_t signs = SignsOf(patch, x, taps, first);
      changes += std::popcount(ChangesOf(signs, inside, first));
      inside = signs >> (kSignsPerWord - 1) != 0;
    }
    return Min(changes, shape_.y.end - shape_.y.begin) + 1;
  }

  template <class AnyPatch>
  [[nodiscard]] AFTERMATH_HD ColumnExtent Measure(const AnyPatch& patch, int x) const {
    ColumnExtent extent;
    FindEdges(patch, x, [&](int edge) { extent.See(edge); });
    return extent;
  }

  // Calls flip(position) at each pixel of column `x` that differs from the pixel before it, in the column-major order
  // of an image whose columns are `pitch` apart. If that is above its height, no run goes on into the next column.
  template <class AnyPatch, class Flip>
  [[nodiscard]] AFTERMATH_HD ColumnExtent Trace(const AnyPatch& patch, int x, int pitch, const Flip& flip) const {
    const bool joins = shape_.y.begin == 0 && shape_.y.end == pitch;
    const bool runs_on = (joins && x + 1 < shape_.x.end) || x == shape_.x.size - 1;
    const uint32_t top = static_cast<uint32_t>(x) * pitch;
    bool is_open = joins && x > shape_.x.begin && HoldsLastRow(patch, TapsOf(x - 1));
    ColumnExtent extent;
    FindEdges(patch, x, [&](int edge) {
      extent.See(edge);
      if (is_open) {
        is_open = false;
        if (edge == 0) return;
        flip(top);
      }
      if (edge < pitch || !runs_on) flip(top + edge);
    });
    if (is_open) flip(top);
    return extent;
  }

 private:
  // Which of a column's samples are inside at the 32 rows of the patch from `first` on.
  [[nodiscard]] AFTERMATH_HD uint32_t SignsOf(const Patch& patch, int /*x*/, const Taps& taps, int first) const {
    const uint32_t* words = patch.signs + first / kSignsPerWord * patch_columns_;
    uint32_t signs = words[taps.left] & words[taps.right];
    for (uint32_t unsure = words[taps.left] ^ words[taps.right]; unsure != 0; unsure &= unsure - 1) {
      const int bit = LowestBit(unsure);
      signs |= static_cast<uint32_t>(patch.IsInside(Across(patch, taps, first + bit))) << bit;
    }
    return signs;
  }

  static uint32_t SignsOf(const SampledPatch& patch, int x, const Taps& /*taps*/, int first) {
    return patch.sample_signs[first / kSignsPerWord * SampledPatch::kColumns + x - patch.first_column];
  }

  // Which of those rows differ from the row above. `was_inside` is the sign of the row before `first`.
  [[nodiscard]] AFTERMATH_HD uint32_t ChangesOf(uint32_t signs, bool was_inside, int first) const {
    const uint32_t changes = signs ^ (signs << 1 | static_cast<uint32_t>(was_inside));
    return patch_rows_ - first < kSignsPerWord ? changes & ((1U << (patch_rows_ - first)) - 1) : changes;
  }

  // The first row of the image that has the sign of the patch's row `below`. The division finds the row nearest to the
  // crossing, and that row's own sample says on which side it lies.
  [[nodiscard]] AFTERMATH_HD int FirstRowPast(const Patch& patch, int /*x*/, const Taps& taps, int below,
                                              bool enters) const {
    const MaskAxis& y = shape_.y;
    const float upper = Across(patch, taps, below - 1);
    const float lower = Across(patch, taps, below);
    const auto cell = static_cast<float>(top_cell_ + below - 1);
    const float share = upper / (upper - lower);
    const float crossing = y.PixelsTo(cell + (IsNan(share) ? 0.5F : share));
    // Counted from the row before the first, so that truncating rounds it.
    const float rows = Min(Max(crossing + 1.5F, 0.0F), static_cast<float>(y.end - y.first_pixel + 1));
    const int nearest = y.first_pixel - 1 + static_cast<int>(rows);
    const float weight = Min(Max(y.Position(nearest) - cell, 0.0F), 1.0F);
    return Min(nearest + static_cast<int>(patch.IsInside(Mix(upper, lower, weight)) != enters), y.end - 1);
  }

  static int FirstRowPast(const SampledPatch& patch, int x, const Taps& /*taps*/, int below, bool /*enters*/) {
    return patch.rows_past[below * SampledPatch::kColumns + x - patch.first_column];
  }

  MaskShape shape_;
  bool sparse_ = false;
  int begin_ = 0;
  int end_ = 0;
  int first_sampled_ = 0;
  int left_cell_ = 0;
  int top_cell_ = 0;
  int patch_rows_ = 0;
  int patch_columns_ = 0;
};

// How far a sample's sigmoid is above a half, in fixed point so that the order of a sum does not matter. A
// NaN, which is reported elsewhere, gives 0.
inline constexpr float kConfidenceUnit = 0x1p-22F;
AFTERMATH_HD int32_t Confidence(float sample) {
  return static_cast<int32_t>(CenteredSigmoid(Max(0.0F, sample)) * (1 / kConfidenceUnit));
}

}  // namespace aftermath::detection
