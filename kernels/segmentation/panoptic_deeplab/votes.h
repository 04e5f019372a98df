// A thing pixel votes for the point that its offset leads to, and joins the centre nearest to that. Neighbouring pixels
// mostly vote close together, so the box around their votes rules out most centres for all of them at once.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/core/portable.h"
#include "kernels/primitives/bits.h"

namespace aftermath::panoptic_deeplab {

struct alignas(8) Point {
  float y;
  float x;
};

AFTERMATH_HD Point Vote(uint32_t y, uint32_t x, float dy, float dx) {
  return {static_cast<float>(y) + dy, static_cast<float>(x) + dx};
}

AFTERMATH_HD float SquaredLength(float y, float x) { return y * y + x * x; }

// A minimum and a maximum that are one instruction on either device. The sign of a zero does not matter here.
#ifdef __CUDA_ARCH__
AFTERMATH_HD float Lesser(float a, float b) { return fminf(a, b); }
AFTERMATH_HD float Greater(float a, float b) { return fmaxf(a, b); }
#else
AFTERMATH_HD float Lesser(float a, float b) { return Min(a, b); }
AFTERMATH_HD float Greater(float a, float b) { return Max(a, b); }
#endif

// VoteBox::Around returns this many centres.
inline constexpr uint32_t kSampledCenters = 256;

// A range of indices of centres.
struct Range {
  uint32_t begin;
  uint32_t end;
};

// The box around some votes. Rounding is monotonic, so its distances bound the very distances that FP32 gives for the
// votes. A centre whose MinDistance exceeds another's MaxDistance is nearest to none of them, and not tied either.
struct VoteBox {
  Point low{INFINITY, INFINITY};
  Point high{-INFINITY, -INFINITY};

  AFTERMATH_HD void Include(Point vote) {
    low = {Lesser(low.y, vote.y), Lesser(low.x, vote.x)};
    high = {Greater(high.y, vote.y), Greater(high.x, vote.x)};
  }

  [[nodiscard]] AFTERMATH_HD float MinDistance(Point center) const {
    return SquaredLength(Greater(Greater(low.y - center.y, center.y - high.y), 0.0F),
                         Greater(Greater(low.x - center.x, center.x - high.x), 0.0F));
  }

  [[nodiscard]] AFTERMATH_HD float MaxDistance(Point center) const {
    return SquaredLength(Greater(center.y - low.y, high.y - center.y), Greater(center.x - low.x, high.x - center.x));
  }

  // Centres are in row-major order. These are the ones nearest to the box's rows, whose MaxDistance makes a good bound.
  [[nodiscard]] AFTERMATH_HD Range Around(const Point* centers, uint32_t count) const {
    const uint32_t middle =
        PartitionPoint(count, [&](uint32_t i) { return centers[i].y - low.y < high.y - centers[i].y; });
    return {middle - Min(middle, kSampledCenters / 2), Min(middle + kSampledCenters / 2, count)};
  }

  // The centres that their distance along y alone does not put past `bound`.
  [[nodiscard]] AFTERMATH_HD Range Within(const Point* centers, uint32_t count, float bound) const {
    const auto past = [&](float gap) { return gap > 0 && gap * gap > bound; };
    return {PartitionPoint(count, [&](uint32_t i) { return past(low.y - centers[i].y); }),
            PartitionPoint(count, [&](uint32_t i) { return !past(centers[i].y - high.y); })};
  }
};

}  // namespace aftermath::panoptic_deeplab
