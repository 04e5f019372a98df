// Upright boxes laid out for the CPU's vectors, and the search among them for one that overlaps a given box.
//
// Each box also has its footprint, cut into 256 cells on each axis. One instruction compares up to 64 footprints, and
// then only the few tiles that hold a match are tested exactly.
#pragma once

#include <array>
#include <cstdint>
#include <memory_resource>
#include <tuple>
#include <vector>

#include "kernels/suppression/footprint.h"

namespace aftermath::suppression {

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

// The footprints of a few tiles.
struct alignas(64) Footprints {
  static constexpr int kTiles = 4;
  static constexpr int kSize = kTiles * BoxTile::kSize;
  static constexpr int kAxes = 3;

  std::array<std::array<uint8_t, kSize>, kAxes> low{}, high{};
};

// How the boxes of one image are given footprints.
struct FootprintScale {
  // Boxes outside `bounds` get the right answers too, only more slowly.
  FootprintScale(const AxisBox& bounds, const Metric& metric);

  Closeness closeness;
  float pixel;
  float x_origin, y_origin;
  float x_cells, y_cells;  // For each unit of length.
};

// Boxes to search for.
struct BoxBatch {
  std::array<AxisBox, Footprints::kSize> boxes{};
  Footprints footprints;

  static constexpr size_t kPatchesAcross = 32;

  // Where in a coarse grid over the image a box's middle lies.
  [[nodiscard]] size_t Patch(size_t place) const {
    const auto middle = [&](int axis) {
      return (footprints.low[axis][place] + footprints.high[axis][place]) * kPatchesAcross / (2 * (UINT8_MAX + 1));
    };
    return middle(0) * kPatchesAcross + middle(1);
  }
};

// Boxes to search among. Only the full tiles have footprints.
struct TiledBoxes {
  std::pmr::vector<BoxTile> tiles;
  std::pmr::vector<Footprints> footprints;
  size_t size = 0;

  explicit TiledBoxes(std::pmr::memory_resource& memory) : tiles(&memory), footprints(&memory) {}

  [[nodiscard]] AxisBox Get(size_t i) const { return tiles[i / BoxTile::kSize].Get(i % BoxTile::kSize); }
};

// Writes the footprints of `tile` as tile number `number` of `footprints`.
void TakeFootprints(const BoxTile& tile, const FootprintScale& scale, Footprints& footprints, size_t number);

// Likewise for the first `count` boxes of a batch.
void TakeFootprints(BoxBatch& batch, size_t count, const FootprintScale& scale);

inline constexpr int kNoBox = -1;

// The number of one of `boxes` that overlaps the one at `place` above the metric's floor, which is at least that of the
// scale; or kNoBox.
int FindOverlapping(const TiledBoxes& boxes, const BoxBatch& batch, size_t place, const Metric& metric);

}  // namespace aftermath::suppression
