// A small font of straight strokes, which draws at any size and needs no file.
#pragma once

#include <utility>
#include <vector>

#include "client/cli/canvas.h"

namespace aftermath::cli {

// Capitals run from y = 0 down to the baseline, and from x = 0 to `width`.
struct Glyph {
  static constexpr float kBaseline = 7;

  int width = 0;
  std::vector<std::pair<Point, Point>> lines;
};

// A question mark for a letter that the font lacks.
Glyph GlyphOf(char letter);

}  // namespace aftermath::cli
