// A mask's outline as links between its edges. Following the links gives the rings of OpenCV's findContours.
//
// An edge is the top or the bottom of a run in one column. A ring goes left along tops and right along bottoms, over
// the mask's own pixels, which are 8-connected. Which edge comes next, and the few steps that lead there, depend only
// on the neighbouring column, so every edge is linked independently.
#pragma once

#include <cstdint>

#include "kernels/primitives/bits.h"

namespace aftermath::detection {

// The way from one edge's pixel to the next edge's. A step is a difference of positions, and 0 where there is none.
struct alignas(16) Link {
  int next;
  int first_step;
  int descent;  // Then this many rows down, or up if negative.
  int last_step;

  [[nodiscard]] AFTERMATH_HD int descending_step() const { return (descent > 0 ? 1 : 0) - (descent < 0 ? 1 : 0); }
  // 0 for a link that stays on its pixel, as one may on a run of one pixel.
  [[nodiscard]] AFTERMATH_HD int final_step() const {
    if (last_step != 0) return last_step;
    return descent != 0 ? descending_step() : first_step;
  }
};

struct Outline {
  const uint32_t* edges;  // x * pitch + y, ascending. Even ones are tops, and odd ones the row below a bottom.
  int count;
  int pitch;  // The image's height and one more.

  static AFTERMATH_HD bool IsTop(int edge) { return edge % 2 == 0; }
  [[nodiscard]] AFTERMATH_HD uint32_t PixelOf(int edge) const { return edges[edge] - edge % 2; }
  [[nodiscard]] AFTERMATH_HD uint32_t ColumnOf(int edge) const { return edges[edge] / pitch; }
  [[nodiscard]] AFTERMATH_HD uint32_t RowOf(int edge) const { return edges[edge] % pitch; }

  // The words describe a top. A bottom is a top of the image turned upside down, so `sign` turns it.
  [[nodiscard]] AFTERMATH_HD Link LinkOf(int edge) const {
    const int sign = IsTop(edge) ? 1 : -1;
    const int earlier = IsTop(edge) ? edge : count - 1 - edge;
    // How far above this edge lies the one that is `back` before it.
    const auto above = [&](int back) { return sign * (int64_t{edges[edge]} - edges[edge - sign * back]); };
    const auto link = [&](int back, int first_step, int64_t descent, int last_step) {
      return Link{edge - sign * back, sign * first_step, sign * static_cast<int>(descent), sign * last_step};
    };

    // The left column's first edge from this row down is `back` before this one. It is seldom far.
    int reach = 4;
    while (reach < earlier && above(reach) <= pitch) reach *= 2;
    const int back = PartitionPoint(Min(reach, earlier), [&](int i) { return above(i + 1) <= pitch; });

    if (back % 2 == 1) {
      // That edge is a bottom, so the pixel up and to the left is set. The ring climbs that run, unless the run above
      // in this column touches it first.
      const int64_t to_its_top = above(back + 1) - pitch;
      if (above(1) <= to_its_top) return link(1, -pitch - 1, 1 - above(1), pitch - 1);
      return link(back + 1, -pitch - 1, 1 - to_its_top, 0);
    }
    const int64_t length = -above(-1);
    const int64_t down_to_it = pitch - above(back);
    if (down_to_it > length) return link(-1, 0, length - 1, 0);
    return down_to_it == 0 ? link(back, 0, 0, -pitch) : link(back, 0, down_to_it - 1, 1 - pitch);
  }

  // Calls vertex(position) at each pixel where the ring turns, from this edge's pixel on and before the next edge's.
  // `previous` is the inverse of the links.
  template <class Vertex>
  AFTERMATH_HD void ForEachVertex(const Link* links, const int* previous, int edge, const Vertex& vertex) const {
    const Link link = links[edge];
    int heading = links[previous[edge]].final_step();
    if (heading == 0) heading = links[previous[previous[edge]]].final_step();
    uint32_t position = PixelOf(edge);
    if (heading == 0 && IsTop(edge)) return vertex(position);  // A pixel on its own.
    const auto go = [&](int step, int distance) {
      if (step == 0) return;
      if (step != heading) vertex(position);
      heading = step;
      position += distance;
    };
    go(link.first_step, link.first_step);
    go(link.descending_step(), link.descent);
    go(link.last_step, link.last_step);
  }
};

}  // namespace aftermath::detection
