// Finding the peaks of a heat map in time that hardly depends on the window, the same way on both devices.
//
// The map is cut into square cells, small enough that each lies within the window of all its pixels. So only a cell's
// hottest pixels can be peaks, and only a hotter cell nearby can rule them out. A first pass finds each cell's maximum.
// Then a cold cell costs one comparison, a cell on a plateau one for each cell in reach, and pixels are read again only
// around cells that are above the threshold.
#pragma once

#include <cstdint>

#include "kernels/core/bits.h"
#include "kernels/core/element.h"
#include "kernels/panoptic/merge.h"

namespace aftermath::panoptic_deeplab {

using panoptic::Maps;
using panoptic::Word64;

// Pixels of one cell: bit 8 * row + column.
using CellPixels = uint64_t;

// Orders peaks by heat, and then the earlier above the later.
using PeakKey = Word64;

AFTERMATH_HD uint32_t PositionOf(PeakKey key) { return ~static_cast<uint32_t>(key); }

// The least float above a finite one.
AFTERMATH_HD float NextUp(float value) { return FromOrderedBits(OrderedBits(value) + 1); }

struct Cells {
  static constexpr int kMostSide = 8;

  int radius;  // Of the window.
  int side;    // A power of two, at most radius + 1.
  int reach;   // In cells.
  int rows;
  int columns;
  float threshold;
  float* maxima;  // [images, rows, columns]

  [[nodiscard]] AFTERMATH_HD uint32_t per_image() const { return rows * columns; }
};

// One image's heat.
template <class T>
class PeakFinder {
 public:
  AFTERMATH_HD PeakFinder(const Maps& maps, const Cells& cells, const T* heat, uint32_t image)
      : cells_(cells),
        height_(static_cast<int>(maps.height)),
        width_(static_cast<int>(maps.width)),
        heat_(heat + size_t{image} * maps.image_pixels()),
        maxima_(cells.maxima + size_t{image} * cells.per_image()) {}

  [[nodiscard]] AFTERMATH_HD CellPixels PeaksIn(int row, int column) const {
    const float top = Maximum(row, column);
    if (!(top > cells_.threshold)) return 0;
    CellPixels peaks = PixelsAtLeast(row, column, top);
    const float hotter = NextUp(top);

    const int first_row = Max(row - cells_.reach, 0);
    const int first_column = Max(column - cells_.reach, 0);
    const int columns = Min(column + cells_.reach + 1, cells_.columns) - first_column;
    const int nearby = (Min(row + cells_.reach + 1, cells_.rows) - first_row) * columns;
    // Cells are sifted in groups, so that a warp's threads load together and then meet their own rivals together.
    for (int group = 0, y = first_row, x = 0; group < nearby && peaks != 0; group += kGroup) {
      uint32_t rivals = 0;
      AFTERMATH_UNROLL(8)
      for (int i = 0; i < Min(kGroup, nearby - group); ++i) {
        rivals |= static_cast<uint32_t>(Maximum(y, first_column + x) > top) << i;
        x = x + 1 == columns ? 0 : x + 1;
        y += x == 0 ? 1 : 0;
      }
      for (; rivals != 0 && peaks != 0; rivals &= rivals - 1) {
        const int rival_row = first_row + (group + LowestBit(rivals)) / columns;
        const int rival_column = first_column + (group + LowestBit(rivals)) % columns;
        peaks &= ~WithinRadius(PixelsAtLeast(rival_row, rival_column, hotter), (rival_row - row) * cells_.side,
                               (rival_column - column) * cells_.side);
      }
    }
    return peaks;
  }

  // Lists the keys of a cell's peaks from list[place], as far as there is room.
  AFTERMATH_HD void List(int row, int column, CellPixels peaks, PeakKey* list, uint32_t place, uint32_t room) const {
    const PeakKey heat = PeakKey{OrderedBits(Maximum(row, column))} << 32;
    for (; peaks != 0 && place < room; peaks &= peaks - 1) {
      const int bit = LowestBit(peaks);
      const uint32_t position = (row * cells_.side + bit / kRow) * width_ + column * cells_.side + bit % kRow;
      list[place++] = heat | ~position;
    }
  }

 private:
  static constexpr int kRow = Cells::kMostSide;
  static constexpr int kGroup = 32;

  [[nodiscard]] AFTERMATH_HD float Maximum(int row, int column) const { return maxima_[row * cells_.columns + column]; }

  [[nodiscard]] AFTERMATH_HD CellPixels PixelsAtLeast(int row, int column, float least) const {
    const int rows = Min(cells_.side, height_ - row * cells_.side);
    const int columns = Min(cells_.side, width_ - column * cells_.side);
    const T* corner = heat_ + (row * width_ + column) * cells_.side;
    CellPixels found = 0;
    AFTERMATH_UNROLL(4)
    for (int y = 0; y < rows; ++y) {
      uint32_t line = 0;
      for (int x = 0; x < kRow; ++x) {
        if (x < columns) line |= static_cast<uint32_t>(Widen(corner[y * width_ + x]) >= least) << x;
      }
      found |= CellPixels{line} << (y * kRow);
    }
    return found;
  }

  // The pixels of a cell whose window holds any of `pixels`, which belong to the cell at (dy, dx) pixels from it.
  [[nodiscard]] AFTERMATH_HD CellPixels WithinRadius(CellPixels pixels, int dy, int dx) const {
    constexpr CellPixels kAll = ~CellPixels{0};
    constexpr CellPixels kFirstColumn = 0x0101010101010101U;
    CellPixels covered = 0;
    for (int y = dy; pixels != 0; ++y, pixels >>= kRow) {
      const auto line = static_cast<uint32_t>(pixels & 0xffU);
      if (line == 0) continue;
      // The windows of one line's pixels overlap, so together they are one rectangle.
      const int left = Max(dx + LowestBit(line) - cells_.radius, 0);
      const int right = Min(dx + HighestBit(line) + cells_.radius, kRow - 1);
      const int top = Max(y - cells_.radius, 0);
      const int bottom = Min(y + cells_.radius, kRow - 1);
      if (left > right || top > bottom) continue;
      covered |=
          ((2U << right) - (1U << left)) * kFirstColumn & kAll << (top * kRow) & kAll >> ((kRow - 1 - bottom) * kRow);
    }
    return covered;
  }

  const Cells& cells_;
  int height_;
  int width_;
  const T* heat_;
  const float* maxima_;
};

}  // namespace aftermath::panoptic_deeplab
