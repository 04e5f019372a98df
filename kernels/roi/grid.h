// A RoI's bins on both axes, and the reading of RoIs.
#pragma once

#include <cstdint>

#include "kernels/core/element.h"
#include "kernels/core/report.h"
#include "kernels/roi/axis.h"
#include "kernels/roi/budget.h"
#include "kernels/roi/features.h"

namespace aftermath::roi {

// Reads the coordinates from `position` on. Reports the first that is not finite, and then returns false.
template <int kCount>
AFTERMATH_HD bool ReadCoordinates(const AnyArray& rois, int64_t position, float (&values)[kCount], Report& report) {
  if (rois.dtype == DType::kFp32) {  // Apart, so that a GPU's loads overlap.
    for (int i = 0; i < kCount; ++i) values[i] = rois.As<float>()[position + i];
  } else {
    for (int i = 0; i < kCount; ++i) values[i] = rois.Float(position + i);
  }
  int first = kCount;
  for (int i = kCount - 1; i >= 0; --i) first = IsFinite(values[i]) ? first : i;
  if (first < kCount) report.Fail(Flaw::kRoi, position + first);
  return first == kCount;
}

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
