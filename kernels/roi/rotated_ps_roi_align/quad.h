// Where a quad's bins take their samples. Trained models depend on these positions, and a bin's number of samples can
// depend on the last bit of its corners. So the order and precision of the operations matter.
#pragma once

#include <cfloat>
#include <cmath>

#include "kernels/core/portable.h"
#include "kernels/primitives/bilinear.h"

namespace aftermath::rotated_ps_roi_align {

// Evenly spaced positions along one axis of the map.
struct SampleLine {
  float origin;
  float step;
  int count;

  [[nodiscard]] AFTERMATH_HD float operator[](int sample) const {
    return origin + static_cast<float>(sample + 1) * step;
  }
};

// A bin samples wherever its rows cross its columns. Without any, its outputs are zeros.
struct BinSamples {
  SampleLine rows;
  SampleLine columns;

  [[nodiscard]] AFTERMATH_HD double count() const { return static_cast<double>(rows.count) * columns.count; }
};

// The bins along one side of the grid.
struct GridSide {
  int bins = 1;
  double reciprocal = 1;
};

class Quad {
 public:
  static constexpr int kCorners = 4;
  static constexpr int kValues = 2 * kCorners;

  Quad() = default;

  // `order` is the starting corner, or -1.
  AFTERMATH_HD Quad(const float (&values)[kValues], int order, int height, int width) {
    for (int i = 0; i < kCorners; ++i) {
      y_[i] = ToPixels(values[2 * i], height);
      x_[i] = ToPixels(values[2 * i + 1], width);
    }
    double sides[kCorners];  // Squared.
    empty_ = height == 0 || width == 0;
    for (int i = 0; i < kCorners; ++i) {
      const float dy = y_[(i + 1) % kCorners] - y_[i];
      const float dx = x_[(i + 1) % kCorners] - x_[i];
      sides[i] = fmaf(dy, dy, dx * dx);
      empty_ = empty_ || sides[i] < FLT_MIN;
    }
    if (order < 0) order = sides[0] + sides[2] > sides[1] + sides[3] ? 1 : 0;
    for (; order > 0; --order) {
      Rotate(y_);
      Rotate(x_);
    }
  }

  // The samples of the bin in `row` and `column`, in a grid `down` high and `across` wide.
  [[nodiscard]] AFTERMATH_HD BinSamples Samples(int row, int column, GridSide down, GridSide across) const {
    if (empty_) return {};
    // y is cut first down the left and right sides; x first along the top and bottom.
    const Cell y = Cut({{{y_[0], y_[1]}, {y_[3], y_[2]}}}, row, down, column, across);
    const Cell x = Cut({{{x_[0], x_[3]}, {x_[1], x_[2]}}}, column, across, row, down);
    const float top = Min(fabsf(x.at[1][0] - x.at[0][0]), fabsf(y.at[0][1] - y.at[0][0]));
    const float bottom = Min(fabsf(x.at[1][1] - x.at[0][1]), fabsf(y.at[1][1] - y.at[1][0]));
    const float left = Min(fabsf(x.at[0][1] - x.at[0][0]), fabsf(y.at[1][0] - y.at[0][0]));
    const float right = Min(fabsf(x.at[1][1] - x.at[1][0]), fabsf(y.at[1][1] - y.at[0][1]));
    return {Spread(y, Max(left, right)), Spread(x, Max(top, bottom))};
  }

  // No bin has more samples than this, rounding included.
  [[nodiscard]] AFTERMATH_HD double SampleBound(GridSide down, GridSide across) const {
    float largest = 0;
    for (int i = 0; i < kCorners; ++i) largest = Max(largest, Max(fabsf(y_[i]), fabsf(x_[i])));
    const double rounding = 0x1p-18 * largest;  // Cut() moves each end of a side by under 16 units in the last place.
    const double extent = Min(Extent(y_), Extent(x_));
    return (extent * down.reciprocal + rounding + 1) * (extent * across.reciprocal + rounding + 1);
  }

 private:
  // One coordinate of four corners. The first index runs the way that coordinate's samples do.
  struct Cell {
    float at[2][2];
  };

  // Clamped so that a side's square stays finite.
  AFTERMATH_HD static float ToPixels(float normalised, int size) {
    return Clamp(normalised * static_cast<float>(size), -1e18F, 1e18F);
  }

  AFTERMATH_HD static float Extent(const float (&at)[kCorners]) {
    return Max(Max(at[0], at[1]), Max(at[2], at[3])) - Min(Min(at[0], at[1]), Min(at[2], at[3]));
  }

  AFTERMATH_HD static void Rotate(float (&corners)[kCorners]) {
    const float first = corners[0];
    for (int i = 1; i < kCorners; ++i) corners[i - 1] = corners[i];
    corners[kCorners - 1] = first;
  }

  // Takes strip `i` of `first` along the first index, then piece `j` of `second` along the other.
  AFTERMATH_HD static Cell Cut(const Cell& whole, int i, GridSide first, int j, GridSide second) {
    const float near_step = (whole.at[1][0] - whole.at[0][0]) / static_cast<float>(first.bins);
    const float far_step = (whole.at[1][1] - whole.at[0][1]) / static_cast<float>(first.bins);
    Cell cell{};
    for (int edge = 0; edge < 2; ++edge) {
      const float near = fmaf(static_cast<float>(i + edge), near_step, whole.at[0][0]);
      const float length = fmaf(static_cast<float>(i + edge), far_step, whole.at[0][1]) - near;
      cell.at[edge][0] = near + static_cast<float>(j) * length / static_cast<float>(second.bins);
      cell.at[edge][1] = static_cast<float>(near + (j + 1.0) * length * second.reciprocal);
    }
    return cell;
  }

  AFTERMATH_HD static SampleLine Spread(const Cell& cell, float extent) {
    const int count = static_cast<int>(Min(extent, 0x1p30F)) + 1;
    const float length = ((cell.at[1][0] - cell.at[0][0]) + (cell.at[1][1] - cell.at[0][1])) / 2;
    return {(cell.at[0][0] + cell.at[0][1]) / 2, length / static_cast<float>(count + 1), count};
  }

  float y_[kCorners];
  float x_[kCorners];
  bool empty_;
};

}  // namespace aftermath::rotated_ps_roi_align
