// The CPU back end's vectorised loops.
#pragma once

#include <array>
#include <span>
#include <tuple>

#include "kernels/core/element.h"
#include "kernels/suppression/geometry.h"

namespace aftermath::suppression {

// Writes the positions from `first` on, of `size`, whose values are not below `floor`, and returns how many there are.
int FindNotBelow(AnyArray values, int first, int size, float floor, int* positions);

// Whether all are so far from overflowing that any box made of them is finite.
bool AreModest(std::span<const float> values);

struct alignas(64) BoxTile {
  static constexpr int kSize = 16;

  std::array<float, kSize> x1{}, y1{}, x2{}, y2{}, area{};

  // An unused place intersects nothing.
  BoxTile() { x1.fill(INFINITY); }

  void Set(size_t i, const AxisBox& box, float pixel) {
    std::tie(x1[i], y1[i], x2[i], y2[i]) = std::tie(box.x1, box.y1, box.x2, box.y2);
    area[i] = Area(box, pixel);
  }
  [[nodiscard]] AxisBox Get(size_t i) const { return {x1[i], y1[i], x2[i], y2[i]}; }
};

bool AnyOverlapsAboveFloor(std::span<const BoxTile> tiles, const AxisBox& box, const Metric& metric);

}  // namespace aftermath::suppression
