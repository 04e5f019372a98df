// Finding the peaks of a heat map in time that hardly depends on the window, the same way on both devices.
//
// The map is cut into square cells, small enough that each lies within the window of all its pixels. So only a cell's
// hottest pixels can be peaks, and only a hotter cell nearby can rule them out. A first pass finds each cell's maximum.
// Then a cold cell costs one comparison, a cell on a plateau one for each cell in reach, and pixels are read again only
// around cells that are above the threshold.
#pragma once

#include <cstdint>

#include "kernels/core/element.h"
#include "kernels/primitives/bits.h"
#include "kernels/segmentation/panoptic/merge.h"

namespace aftermath::panoptic_deeplab {

using panoptic::Maps;

// Pixels of one cell: bit 8 * row + column.
using CellPixels = uint64_t;

// Orders peaks by heat, and then the earlier above the later.
using PeakKey = Word64;

AFTERMATH_HD uint32_t PositionOf(PeakKey key) { return ~static_cast<uint32_t>(key); }

// The least float above a finite one.
AFTERMATH_HD float NextUp(float value) { return FromOrderedBits(OrderedBits(value) + 1); }

struct Cell {
  int row;
  int column;
};

struct Cells {
  static constexpr int kMaxSide = 8;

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

  // A cell's hottest pixels, less those that its hottest neighbour parameters out. That leaves none on a slope.
  [[nodiscard]] AFTERMATH_HD CellPixels Candidates(Cell cell) const {
    const float top = Maximum(cell);
    if (!(top > cells_.threshold)) return 0;
    Cell hottest = cell;
    float highest = top;
    AFTERMATH_UNROLL(9)
    for (int i = 0; i < 9; ++i) {
      const Cell next{Min(Max(cell.row + i / 3 - 1, 0), cells_.rows - 1),
                      Min(Max(cell.column + i % 3 - 1, 0), cells_.columns - 1)};
      if (Maximum(next) > highest) hottest = next;
      highest = Max(highest, Maximum(next));
    }
    return PixelsAtLeast(cell, top) & ~(highest > top ? RuledOut(cell, top, hottest) : 0);
  }

  // The candidates that no cell in reach parameters out. Of those cells it looks at every `stride`th, from `first` on.
  [[nodiscard]] AFTERMATH_HD CellPixels Unbeaten(Cell cell, CellPixels candidates, int first, int stride) const {
    const float top = Maximum(cell);
    const Cell corner{Max(cell.row - cells_.reach, 0), Max(cell.column - cells_.reach, 0)};
    const int columns = Min(cell.column + cells_.reach + 1, cells_.columns) - corner.column;
    const int rows = Min(cell.row + cells_.reach + 1, cells_.rows) - corner.row;
    const Cell step{stride / columns, stride % columns};
    for (Cell at{first / columns, first % columns}; at.row < rows && candidates != 0;) {
      const Cell rival{corner.row + at.row, corner.column + at.column};
      if (Maximum(rival) > top) candidates &= ~RuledOut(cell, top, rival);
      at = {at.row + step.row, at.column + step.column};
      if (at.column >= columns) at = {at.row + 1, at.column - columns};
    }
    return candidates;
  }

  // Lists the keys of a cell's peaks from list[place], as far as there is room.
  AFTERMATH_HD void List(Cell cell, CellPixels peaks, PeakKey* list, uint32_t place, uint32_t room) const {
    const PeakKey heat = PeakKey{OrderedBits(Maximum(cell))} << 32;
    for (; peaks != 0 && place < room; peaks &= peaks - 1) {
      const int bit = LowestBit(peaks);
      const uint32_t position = (cell.row * cells_.side + bit / kRow) * width_ + cell.column * cells_.side + bit % kRow;
      list[place++] = heat | ~position;
    }
  }

 private:
  static constexpr int kRow = Cells::kMaxSide;

  [[nodiscard]] AFTERMATH_HD float Maximum(Cell cell) const { return maxima_[cell.row * cells_.columns + cell.column]; }

  [[nodiscard]] AFTERMATH_HD CellPixels PixelsAtLeast(Cell cell, float least) const {
    const int rows = Min(cells_.side, height_ - cell.row * cells_.side);
    const int columns = Min(cells_.side, width_ - cell.column * cells_.side);
    const T* corner = heat_ + (cell.row * width_ + cell.column) * cells_.side;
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

  // The pixels of a cell whose window holds a pixel of `rival` that is above `top`.
  [[nodiscard]] AFTERMATH_HD CellPixels RuledOut(Cell cell, float top, Cell rival) const {
    constexpr CellPixels kAll = ~CellPixels{0};
    constexpr CellPixels kFirstColumn = 0x0101010101010101U;
    const int dx = (rival.column - cell.column) * cells_.side;
    CellPixels pixels = PixelsAtLeast(rival, NextUp(top));
    CellPixels covered = 0;
    for (int y = (rival.row - cell.row) * cells_.side; pixels != 0; ++y, pixels >>= kRow) {
      const auto line = static_cast<uint32_t>(pixels & 0xffU);
      if (line == 0) continue;
      // The windows of one line's pixels overlap, so together they are one rectangle.
      const int left = Max(dx + LowestBit(line) - cells_.radius, 0);
      const int right = Min(dx + HighestBit(line) + cells_.radius, kRow - 1);
      const int upper = Max(y - cells_.radius, 0);
      const int lower = Min(y + cells_.radius, kRow - 1);
      if (left > right || upper > lower) continue;
      covered |=
          ((2U << right) - (1U << left)) * kFirstColumn & kAll << (upper * kRow) & kAll >> ((kRow - 1 - lower) * kRow);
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
