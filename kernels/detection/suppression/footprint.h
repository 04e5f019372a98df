// The broad phase of suppression. A box's footprint is three intervals: around the middle of its width, around the
// middle of its height, and below its area. Two boxes can overlap above the threshold only if all three pairs of
// intervals meet, allowing for every rounding in Overlap().
#pragma once

#include <cmath>

#include "kernels/detection/boxes/geometry.h"

namespace aftermath::detection {

struct Interval {
  float low;
  float high;
};

struct Footprint {
  Interval x;
  Interval y;
  Interval area;  // Never negative.
};

inline constexpr Footprint kEverywhere{{-INFINITY, INFINITY}, {-INFINITY, INFINITY}, {0, INFINITY}};
inline constexpr Footprint kNowhere{{INFINITY, -INFINITY}, {INFINITY, -INFINITY}, {0, 0}};

// The area of a smaller upright box is rounded too coarsely to reason about.
inline constexpr float kSmallestSide = 1e-15F;

// What the lowest threshold implies for two boxes that overlap above it.
struct FootprintMargins {
  float least_area_ratio;
  float inset;  // Polygons still meet when each loses this share of its length at both ends.
  float reach;  // Gaussians are within this many times the sum of their half-lengths.

  static FootprintMargins Of(const Metric& metric, bool oriented) {
    if (metric.gaussian) {
      // Each of the distance's two terms, for place and for shape, is less than the whole.
      const float distance = 0.01F - 1.1F * metric.lowest_threshold;
      const float unlike = std::exp(2 * distance);
      const float root = std::sqrt(unlike) + std::sqrt(unlike - 1);
      return {1 / (root * root), 0, std::sqrt(distance / 0.75F)};
    }
    // Boxes with an IoU above t share more than t times the larger area. If upright, they share more than t / (1 + t)
    // of the sum of their widths. A box that covers a smaller one need only touch it.
    const float iou = (metric.over_smaller ? 0 : metric.lowest_threshold) - (oriented ? 0.02F : 0.001F);
    const float least = Max(iou, 0.0F);
    return {least, oriented ? iou / 2 : least / (1 + least), 0};
  }
};

AFTERMATH_HD Footprint FootprintOf(const AxisBox& box, const Metric& metric, const FootprintMargins& margins) {
  const float width = box.x2 - box.x1 + metric.extra_pixel;
  const float height = box.y2 - box.y1 + metric.extra_pixel;
  const float area = width * height;
  if (!(area > 0)) return kNowhere;
  const float share = Min(width, height) < kSmallestSide ? 0 : margins.inset;
  const float inset_x = share * width - metric.extra_pixel / 2;
  const float inset_y = share * height - metric.extra_pixel / 2;
  return {{box.x1 + inset_x, box.x2 - inset_x},
          {box.y1 + inset_y, box.y2 - inset_y},
          {area * margins.least_area_ratio, area}};
}

AFTERMATH_HD Footprint FootprintOf(const OrientedBox& box, const Metric& metric, const FootprintMargins& margins) {
  // Beyond these, rounding can make distant boxes overlap.
  constexpr float kMostSlender = 128;
  constexpr float kLongest = 0x1p20F;
  const float shorter = Min(box.half_width, box.half_height);
  const float longer = Max(box.half_width, box.half_height);
  if (shorter == 0) return kNowhere;
  if (longer > kMostSlender * shorter || longer > kLongest || shorter < 1 / kLongest) return kEverywhere;

  const auto around = [&](float centre, float along, float across) {
    const float reach = metric.gaussian ? margins.reach * sqrtf(along * along + across * across)
                                        : along + across - 2 * margins.inset * Max(along, across);
    return Interval{centre - reach, centre + reach};
  };
  const float area = 4 * shorter * longer;
  return {around(box.x, fabsf(box.half_width * box.cos), fabsf(box.half_height * box.sin)),
          around(box.y, fabsf(box.half_width * box.sin), fabsf(box.half_height * box.cos)),
          {area * margins.least_area_ratio, area}};
}

}  // namespace aftermath::detection
