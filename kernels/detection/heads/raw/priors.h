// The anchor boxes or points that a head's boxes are relative to.
#pragma once

#include "kernels/detection/heads/raw/branch.h"

namespace aftermath::detection {

// A point has the size of its cell.
struct Prior {
  float x;  // Of the centre.
  float y;
  float width;
  float height;
  float step_x;  // From one cell to the next.
  float step_y;
};

struct AnchorShape {
  float width;
  float height;
};

// One level's cells, row by row. Each has the same `slots` shapes.
struct CellGrid {
  int rows;
  int columns;
  int slots;
  int first_shape;
  float step_x;
  float step_y;

  [[nodiscard]] AFTERMATH_HD int cells() const { return rows * columns; }
  [[nodiscard]] AFTERMATH_HD int anchors() const { return cells() * slots; }
};

// Anchors that follow from a few parameters. One is worked out only when its score has passed.
struct AnchorGrids {
  static constexpr int kMaxShapes = 128;

  CellGrid grids[kMaxLevels];
  AnchorShape shapes[kMaxShapes];
  Levels levels;      // None if the anchors were sent, or the head needs none.
  float cell_offset;  // Where in its cell an anchor's centre lies.
  Numbering numbering;

  AFTERMATH_HD explicit operator bool() const { return levels.count > 0; }

  [[nodiscard]] AFTERMATH_HD int anchors() const {
    return levels.first_anchor[levels.count - 1] + grids[levels.count - 1].anchors();
  }

  AFTERMATH_HD Prior operator[](int anchor) const {
    const int level = levels.Of(anchor);
    const CellGrid& grid = grids[level];
    const CellAndSlot place = Unravel(numbering, anchor - levels.first_anchor[level], grid.cells(), grid.slots);
    const AnchorShape shape = shapes[grid.first_shape + place.slot];
    const int row = place.cell / grid.columns;
    const int column = place.cell % grid.columns;
    return {(static_cast<float>(column) + cell_offset) * grid.step_x,
            (static_cast<float>(row) + cell_offset) * grid.step_y,
            shape.width,
            shape.height,
            grid.step_x,
            grid.step_y};
  }
};

}  // namespace aftermath::detection
