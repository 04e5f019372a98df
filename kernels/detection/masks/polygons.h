// The steps that give a request's masks as polygons. Each runs for all the masks before the next starts.
#pragma once

#include "kernels/detection/masks/masks.h"

namespace aftermath::detection {

template <class Team, class Checks>
AFTERMATH_HD void FindRings(const Masks& masks, int row, Checks checkpoints) {
  const Polygons& polygons = masks.polygons;
  const PolygonCounts counts = RingFinder<Team, Checks>(polygons, masks.OutlineOf(row),
                                                        polygons.scratch.From(masks.edge_spans[row].begin), checkpoints)
                                   .Find();
  if (Team::Index() == 0) polygons.counts[row] = counts;
}

// Gives each mask its place in the outputs.
template <class Team>
AFTERMATH_HD void PlacePolygons(const Masks& masks, int rows) {
  const Polygons& polygons = masks.polygons;
  const auto place = [&](int PolygonCounts::* member) {
    return Scan<Team>(
        rows, [&](int row) { return polygons.counts[row].*member; },
        [&](int row, int64_t before, int64_t /*own*/) { polygons.firsts[row].*member = static_cast<int>(before); });
  };
  const int64_t rings = place(&PolygonCounts::rings);
  const int64_t vertices = place(&PolygonCounts::vertices);
  if (Team::Index() > 0) return;
  masks.report->SetRows(kRingCounter, rings);
  masks.report->SetRows(kMaskRowCounter, vertices);
  if (vertices > masks.run_capacity) masks.report->RequestCapacity(kMaskRunCapacity, vertices);
}

// Copies a mask's rings from the scratch to the outputs.
template <class Team>
AFTERMATH_HD void WritePolygon(const Masks& masks, int row) {
  using Lanes = Team::Lanes;
  const Polygons& polygons = masks.polygons;
  const RingScratch scratch = polygons.scratch.From(masks.edge_spans[row].begin);
  const PolygonCounts first = polygons.firsts[row];
  const int rings = polygons.counts[row].rings;
  if (Team::Index() == 0) polygons.ring_counts[row] = rings;
  for (int index = Team::Index() / Lanes::Size(); index < rings; index += Team::Size() / Lanes::Size()) {
    const Ring ring = scratch.rings[index];
    if (Lanes::Index() == 0) {
      polygons.ring_sizes[first.rings + index] = ring.size;
      if (polygons.holes) polygons.ring_parents[first.rings + index] = ring.parent;
    }
    Vertex* to = polygons.vertices + first.vertices + ring.first_output;
    AFTERMATH_UNROLL(4)
    for (int i = Lanes::Index(); i < ring.size; i += Lanes::Size()) to[i] = scratch.vertices[ring.first_vertex + i];
  }
}

}  // namespace aftermath::detection
