// The height and width of a batch's dense maps, in which each image lies at the top left.
#pragma once

#include <cstdint>

#include "kernels/core/report.h"
#include "kernels/primitives/image_placement.h"

namespace aftermath {

struct Canvas {
  int height;
  int width;

  [[nodiscard]] AFTERMATH_HD int64_t pixels() const { return int64_t{height} * width; }

  // Reports an image that does not fit as a fault of `kind`, for CanvasArguments::Explain.
  template <class Kind>
  AFTERMATH_HD void Check(int image, const ImagePlacement& placement, Report& report, Kind kind) const {
    if (placement.y.size > height) report.Fail(kind, int64_t{2} * image);
    if (placement.x.size > width) report.Fail(kind, int64_t{2} * image + 1);
  }
};

}  // namespace aftermath
