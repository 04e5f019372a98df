// Boxes, and how much two of them overlap.
#pragma once

#include <cmath>
#include <type_traits>

#include "kernels/core/portable.h"
#include "kernels/primitives/elementary.h"

namespace aftermath::detection {

inline constexpr float kNoOverlap = -INFINITY;

struct Metric {
  // No overlap at or below this can suppress, so Overlap() may return kNoOverlap for it and skip a division.
  float lowest_threshold;
  float extra_pixel = 0;      // 1 when extents include both ends, else 0.
  bool gaussian = false;      // Oriented boxes: minus the Bhattacharyya distance, which orders pairs as ProbIoU does.
  bool over_smaller = false;  // The intersection is divided by the smaller area. See AnyOverlap().
};

struct alignas(16) AxisBox {
  float x1, y1, x2, y2;
};

AFTERMATH_HD float Area(const AxisBox& box, float pixel) {
  return (box.x2 - box.x1 + pixel) * (box.y2 - box.y1 + pixel);
}

AFTERMATH_HD float ShareOf(float whole, float intersection, const Metric& metric) {
  return intersection > 0 && intersection >= metric.lowest_threshold * whole ? intersection / whole : kNoOverlap;
}

template <bool kOverSmaller>
AFTERMATH_HD float OverlapOfAreas(float intersection, float area_a, float area_b, const Metric& metric) {
  if constexpr (kOverSmaller) {
    // As with IoU, a box whose area overflows overlaps nothing: zero times that is NaN.
    return ShareOf(Min(area_a, area_b) + (area_a * 0 + area_b * 0), intersection, metric);
  } else {
    return ShareOf(area_a + area_b - intersection, intersection, metric);
  }
}

// Negative if the intervals are apart.
AFTERMATH_HD float CommonLength(float a1, float a2, float b1, float b2) {
#ifdef __CUDA_ARCH__
  return fminf(a2, b2) - fmaxf(a1, b1);
#else
  return Min(a2, b2) - Max(a1, b1);  // Here fminf is a library call.
#endif
}

template <bool kOverSmaller = false>
AFTERMATH_HD float Overlap(const AxisBox& a, const AxisBox& b, const Metric& metric) {
  const float width = CommonLength(a.x1, a.x2, b.x1, b.x2);
  const float height = CommonLength(a.y1, a.y2, b.y1, b.y2);
  if (width < 0 || height < 0) return kNoOverlap;
  return OverlapOfAreas<kOverSmaller>((width + metric.extra_pixel) * (height + metric.extra_pixel),
                                      Area(a, metric.extra_pixel), Area(b, metric.extra_pixel), metric);
}

AFTERMATH_HD AxisBox Hull(const AxisBox& box) { return box; }

// Its width runs along (cos, sin).
struct alignas(8) OrientedBox {
  float x, y, half_width, half_height, cos, sin;
};

AFTERMATH_HD AxisBox Hull(const OrientedBox& box) {
  const float reach_x = fabsf(box.half_width * box.cos) + fabsf(box.half_height * box.sin);
  const float reach_y = fabsf(box.half_width * box.sin) + fabsf(box.half_height * box.cos);
  return {box.x - reach_x, box.y - reach_y, box.x + reach_x, box.y + reach_y};
}

// `box` in the frame in which `frame` is upright at the origin.
AFTERMATH_HD OrientedBox SeenFrom(const OrientedBox& frame, const OrientedBox& box) {
  const float dx = box.x - frame.x;
  const float dy = box.y - frame.y;
  return {dx * frame.cos + dy * frame.sin,
          dy * frame.cos - dx * frame.sin,
          box.half_width,
          box.half_height,
          box.cos * frame.cos + box.sin * frame.sin,
          box.sin * frame.cos - box.cos * frame.sin};
}

AFTERMATH_HD bool ASideSeparates(const OrientedBox& frame, const OrientedBox& box) {
  const AxisBox hull = Hull(SeenFrom(frame, box));
  return hull.x1 >= frame.half_width || hull.x2 <= -frame.half_width || hull.y1 >= frame.half_height ||
         hull.y2 <= -frame.half_height;
}

AFTERMATH_HD float ClampTo(float value, float reach) { return Min(Max(value, -reach), reach); }

// The integral of clamp(x) d clamp(y) along an edge. Summed round a polygon it is, by Green's theorem, the area that
// lies inside the upright rectangle; unlike clipping, it has no special case for edges that touch or coincide.
AFTERMATH_HD float ClampedIntegral(float x0, float y0, float x1, float y1, float reach_x, float reach_y) {
  const float from_y = ClampTo(y0, reach_y);
  const float to_y = ClampTo(y1, reach_y);
  if (from_y == to_y) return 0;
  const float from_x = x0 + (x1 - x0) * ((from_y - y0) / (y1 - y0));
  const float to_x = x0 + (x1 - x0) * ((to_y - y0) / (y1 - y0));
  const float low = Min(from_x, to_x);
  const float high = Max(from_x, to_x);
  const float left = Min(high, -reach_x) - Min(low, -reach_x);
  const float inside = ClampTo(high, reach_x) - ClampTo(low, reach_x);
  const float right = Max(high, reach_x) - Max(low, reach_x);
  const float middle = (ClampTo(high, reach_x) + ClampTo(low, reach_x)) / 2;
  const float length = left + inside + right;
  return (to_y - from_y) * (length > 0 ? ((right - left) * reach_x + inside * middle) / length : middle);
}

template <bool kOverSmaller>
AFTERMATH_HD float PolygonOverlap(const OrientedBox& a, const OrientedBox& b, const Metric& metric) {
  if (ASideSeparates(a, b) || ASideSeparates(b, a)) return kNoOverlap;
  const OrientedBox seen = SeenFrom(a, b);
  float along_x = seen.half_width * seen.cos;
  float along_y = seen.half_width * seen.sin;
  float across_x = -seen.half_height * seen.sin;
  float across_y = seen.half_height * seen.cos;
  float intersection = 0;
  for (int edge = 0; edge < 4; ++edge) {
    intersection +=
        ClampedIntegral(seen.x + (along_x - across_x), seen.y + (along_y - across_y), seen.x + (along_x + across_x),
                        seen.y + (along_y + across_y), a.half_width, a.half_height);
    const float next_x = -along_x;
    const float next_y = -along_y;
    along_x = across_x;
    along_y = across_y;
    across_x = next_x;
    across_y = next_y;
  }
  const float area_a = 4 * a.half_width * a.half_height;
  const float area_b = 4 * b.half_width * b.half_height;
  return OverlapOfAreas<kOverSmaller>(Min(intersection, Min(area_a, area_b)), area_a, area_b, metric);
}

// Each box stands for the Gaussian with its mean and covariance, whose variances are a third of the squared halves.
AFTERMATH_HD float GaussianCloseness(const OrientedBox& a, const OrientedBox& b, const Metric& metric) {
  const OrientedBox seen = SeenFrom(a, b);
  const float along = seen.half_width * seen.half_width;
  const float across = seen.half_height * seen.half_height;
  const float xx = a.half_width * a.half_width + (along * seen.cos * seen.cos + across * seen.sin * seen.sin);
  const float yy = a.half_height * a.half_height + (along * seen.sin * seen.sin + across * seen.cos * seen.cos);
  const float xy = (along - across) * seen.cos * seen.sin;
  const float determinant = xx * yy - xy * xy;
  const float apart = 0.75F * (xx * seen.y * seen.y + yy * seen.x * seen.x - 2 * xy * seen.x * seen.y) / determinant;
  if (!(-apart > metric.lowest_threshold)) return kNoOverlap;
  const float unlike = determinant / (4 * a.half_width * a.half_height * b.half_width * b.half_height);
  return IsFinite(unlike) ? -(apart + Log(Max(unlike, 1.0F)) / 2) : kNoOverlap;
}

template <bool kOverSmaller = false>
AFTERMATH_HD float Overlap(const OrientedBox& a, const OrientedBox& b, const Metric& metric) {
  return !kOverSmaller && metric.gaussian ? GaussianCloseness(a, b, metric)
                                          : PolygonOverlap<kOverSmaller>(a, b, metric);
}

// Overlap() leaves Metric::over_smaller to its template argument. This reads it.
template <class Box>
AFTERMATH_HD float AnyOverlap(const Box& a, const Box& b, const Metric& metric) {
  return metric.over_smaller ? Overlap<true>(a, b, metric) : Overlap<false>(a, b, metric);
}

// A box that brings that choice with it, for kernels that have no register to spare for the branch.
template <class Box>
struct OverSmaller : Box {};

template <class Box>
using ShapeOf = std::conditional_t<std::is_base_of_v<AxisBox, Box>, AxisBox, OrientedBox>;

template <class Box>
AFTERMATH_HD float Overlap(const OverSmaller<Box>& a, const OverSmaller<Box>& b, const Metric& metric) {
  return Overlap<true>(static_cast<const Box&>(a), static_cast<const Box&>(b), metric);
}

}  // namespace aftermath::detection
