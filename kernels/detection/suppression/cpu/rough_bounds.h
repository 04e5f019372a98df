#pragma once

#include <array>
#include <span>
#include <utility>

#include "kernels/detection/boxes/geometry.h"

namespace aftermath::detection {

inline AxisBox OuterEdges(const AxisBox& a, const AxisBox& b) {
  return {Min(a.x1, b.x1), Min(a.y1, b.y1), Max(a.x2, b.x2), Max(a.y2, b.y2)};
}

inline AxisBox InnerEdges(const AxisBox& a, const AxisBox& b) {
  return {Max(a.x1, b.x1), Max(a.y1, b.y1), Min(a.x2, b.x2), Min(a.y2, b.y2)};
}

// The bounds of a sample of the boxes, less a few strays that would crowd all the others into one cell.
template <class Box>
AxisBox RoughBounds(std::span<const Box> boxes) {
  constexpr size_t kSamples = 24;
  constexpr size_t kStrays = 3;
  std::array<AxisBox, kStrays + 1> outermost;  // For each edge, in order.
  outermost.fill({INFINITY, INFINITY, -INFINITY, -INFINITY});
  for (size_t i = 0; i < boxes.size(); i += CeilDiv(boxes.size(), kSamples)) {
    AxisBox box = Hull(boxes[i]);
    for (AxisBox& rank : outermost) box = InnerEdges(std::exchange(rank, OuterEdges(rank, box)), box);
  }
  if (boxes.size() < kSamples) return outermost.front();
  const AxisBox& core = outermost.back();
  const float width = core.x2 - core.x1;
  const float height = core.y2 - core.y1;
  return InnerEdges(outermost.front(), {core.x1 - width, core.y1 - height, core.x2 + width, core.y2 + height});
}

}  // namespace aftermath::detection
