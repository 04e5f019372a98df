// A RoI's bins on both axes.
#pragma once

#include "kernels/roi/common/axis.h"
#include "kernels/roi/common/features.h"

namespace aftermath::roi {

// How every RoI of a request is cut up.
struct Binning {
  int height = 1;
  int width = 1;
  Sampling sampling;

  [[nodiscard]] AFTERMATH_HD int bins() const { return height * width; }
};

template <class Axis>
struct BinGrid {
  Axis rows;
  Axis columns;

  // `box` is x1, y1, x2, y2.
  AFTERMATH_HD BinGrid(const float* box, const Binning& binning, const Features& map)
      : rows(box[1], box[3], binning.height, map.height, binning.sampling),
        columns(box[0], box[2], binning.width, map.width, binning.sampling) {}

  // What one channel counts against the limit.
  [[nodiscard]] AFTERMATH_HD double samples() const { return rows.samples() * columns.samples(); }
};

}  // namespace aftermath::roi
