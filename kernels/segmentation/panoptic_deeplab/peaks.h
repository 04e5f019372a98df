// Finds the peaks of a heat map, the same way on both devices and in time that hardly depends on the window.
//
// One pixel beats another if it is hotter, or as hot and earlier in row-major order. A peak is a pixel above the
// threshold that no pixel of its window beats.
//
// The map is cut into square cells, small enough that a cell lies within the window of each of its pixels. So a cell
// has one candidate, its first hottest pixel, and only a cell that is at least as hot can hold a pixel that beats it.
// An earlier pass finds each cell's maximum, and pixels are read again only around cells that are above the threshold.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/core/element.h"
#include "kernels/primitives/atomics.h"
#include "kernels/primitives/bits.h"
#include "kernels/segmentation/panoptic/maps.h"

namespace aftermath::panoptic_deeplab {

using panoptic::Maps;

// A peak's heat above its inverted position, so that the larger of two keys beats the smaller.
using PeakKey = Word64;

AFTERMATH_HD uint32_t PositionOf(PeakKey key) { return ~static_cast<uint32_t>(key); }

// The least float above `value`. Above infinity it is a NaN, which no heat reaches.
AFTERMATH_HD float NextUp(float value) { return FromOrderedBits(OrderedBits(value) + 1); }

struct Cell {
  int row;
  int column;
};

struct Pixel {
  int y = -1;
  int x = -1;

  AFTERMATH_HD explicit operator bool() const { return y >= 0; }
};

struct Cells {
  static constexpr int kMaxSide = 8;

  int radius;  // A window's side is twice this, plus one.
  int side;    // A power of two, at most radius + 1.
  int reach;   // The radius in cells, rounded up.
  int rows;
  int columns;
  float threshold;
  float* maxima;  // [images, rows, columns]

  [[nodiscard]] AFTERMATH_HD uint32_t per_image() const { return rows * columns; }
};

// Searches one image.
template <class T>
class PeakFinder {
 public:
  AFTERMATH_HD PeakFinder(const Maps& maps, const Cells& cells, const T* heat, uint32_t image)
      : cells_(cells),
        height_(static_cast<int>(maps.height)),
        width_(static_cast<int>(maps.width)),
        heat_(heat + size_t{image} * maps.image_pixels()),
        maxima_(cells.maxima + size_t{image} * cells.per_image()) {}

  // The cell's candidate, unless it is cold or a pixel of the hottest adjacent cell beats it. That one test removes
  // nearly every cell of a slope or a plateau.
  [[nodiscard]] AFTERMATH_HD Pixel Candidate(Cell cell) const {
    const float heat = Maximum(cell);
    if (!(heat > cells_.threshold)) return {};
    Cell hottest = cell;
    float highest = -INFINITY;
    AFTERMATH_UNROLL(9)
    for (int i = 0; i < 9; ++i) {
      const Cell next{Min(Max(cell.row + i / 3 - 1, 0), cells_.rows - 1),
                      Min(Max(cell.column + i % 3 - 1, 0), cells_.columns - 1)};
      if (Maximum(next) > highest) hottest = next;
      highest = Max(highest, Maximum(next));
    }
    const Pixel corner = CornerOf(cell);
    const uint64_t maxima = PixelsAtLeast(corner, EndOf(cell), [&](int /*y*/) { return heat; });
    if (maxima == 0) return {};  // The sender has changed the map since the first pass.
    const Pixel candidate{corner.y + LowestBit(maxima) / kMaskRow, corner.x + LowestBit(maxima) % kMaskRow};
    return Beats(hottest, cell, candidate, heat) ? Pixel{} : candidate;
  }

  // Whether a pixel of its window beats a candidate. Of the cells in reach, this searches every `stride`th from `first`
  // on, so that threads can share them.
  [[nodiscard]] AFTERMATH_HD bool IsBeaten(Pixel candidate, int first, int stride) const {
    const Cell cell = CellOf(candidate);
    const float heat = Maximum(cell);
    const Cell corner{Max(cell.row - cells_.reach, 0), Max(cell.column - cells_.reach, 0)};
    const int columns = Min(cell.column + cells_.reach + 1, cells_.columns) - corner.column;
    const int rows = Min(cell.row + cells_.reach + 1, cells_.rows) - corner.row;
    const Cell step{stride / columns, stride % columns};
    for (Cell at{first / columns, first % columns}; at.row < rows;) {
      if (Beats({corner.row + at.row, corner.column + at.column}, cell, candidate, heat)) return true;
      at = {at.row + step.row, at.column + step.column};
      if (at.column >= columns) at = {at.row + 1, at.column - columns};
    }
    return false;
  }

  [[nodiscard]] AFTERMATH_HD PeakKey KeyOf(Pixel peak) const {
    return PeakKey{OrderedBits(Maximum(CellOf(peak)))} << 32 | ~static_cast<uint32_t>(peak.y * width_ + peak.x);
  }

 private:
  static constexpr int kMaskRow = Cells::kMaxSide;

  [[nodiscard]] AFTERMATH_HD float Maximum(Cell cell) const { return maxima_[cell.row * cells_.columns + cell.column]; }

  [[nodiscard]] AFTERMATH_HD Cell CellOf(Pixel pixel) const {
    return {pixel.y >> LowestBit(cells_.side), pixel.x >> LowestBit(cells_.side)};
  }

  [[nodiscard]] AFTERMATH_HD Pixel CornerOf(Cell cell) const {
    return {cell.row * cells_.side, cell.column * cells_.side};
  }

  [[nodiscard]] AFTERMATH_HD Pixel EndOf(Cell cell) const {
    return {Min((cell.row + 1) * cells_.side, height_), Min((cell.column + 1) * cells_.side, width_)};
  }

  // Bit kMaskRow * y + x for each pixel of a rectangle, no larger than a cell, whose heat reaches `least_in_row(y)`.
  // There is no early exit, so that a GPU has many reads in flight.
  template <class Least>
  [[nodiscard]] AFTERMATH_HD uint64_t PixelsAtLeast(Pixel begin, Pixel end, const Least& least_in_row) const {
    const T* corner = heat_ + (begin.y * width_ + begin.x);
    uint64_t found = 0;
    AFTERMATH_UNROLL(4)
    for (int y = 0; y < end.y - begin.y; ++y) {
      const float least = least_in_row(begin.y + y);
      uint32_t row = 0;
      for (int x = 0; x < kMaskRow; ++x) {
        if (x < end.x - begin.x) row |= static_cast<uint32_t>(Widen(corner[y * width_ + x]) >= least) << x;
      }
      found |= uint64_t{row} << (y * kMaskRow);
    }
    return found;
  }

  // Whether `rival` holds a pixel that beats the candidate of `cell` and lies in its window.
  [[nodiscard]] AFTERMATH_HD bool Beats(Cell rival, Cell cell, Pixel candidate, float heat) const {
    const bool may_be_earlier = rival.row < cell.row || (rival.row == cell.row && rival.column != cell.column);
    if (may_be_earlier ? Maximum(rival) < heat : Maximum(rival) <= heat) return false;
    const int radius = cells_.radius;
    const Pixel begin{Max(CornerOf(rival).y, candidate.y - radius), Max(CornerOf(rival).x, candidate.x - radius)};
    const Pixel end{Min(EndOf(rival).y, candidate.y + radius + 1), Min(EndOf(rival).x, candidate.x + radius + 1)};
    const int last_earlier_row = rival.column < cell.column ? candidate.y : candidate.y - 1;
    return PixelsAtLeast(begin, end, [&](int y) { return y <= last_earlier_row ? heat : NextUp(heat); }) != 0;
  }

  const Cells& cells_;
  int height_;
  int width_;
  const T* heat_;
  const float* maxima_;
};

}  // namespace aftermath::panoptic_deeplab
