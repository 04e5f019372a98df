// Turns masks' edges into polygons. A team takes one mask: it links the edges, finds each ring's leader and each edge's
// distance from it, orders the rings as OpenCV does, and lets every edge write its own vertices.
//
// A ring's leader is its first edge in row-major order: a top if the ring goes round a piece of the mask, and a bottom
// if it goes round a hole.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/detection/masks/outline.h"
#include "kernels/detection/masks/simplify.h"
#include "kernels/primitives/checkpoints.h"
#include "kernels/primitives/team.h"

namespace aftermath::detection {

// What an edge knows of the stretch of its ring that runs from it up to `end`.
struct alignas(16) Stretch {
  int end;
  int leader;          // The first of the stretch's edges in row-major order.
  uint32_t to_leader;  // The vertices before that one's.
  uint32_t vertices;
};

struct Ring {
  int first_vertex;  // In RingScratch::vertices.
  int size;
  int first_output;  // Within its mask's vertices.
  int parent;
};

// Arrays for the edges of all masks. A mask has at most one ring for two edges, and three vertices for each.
struct RingScratch {
  static constexpr int kVerticesPerEdge = 3;

  Link* links;
  int* previous;
  uint32_t* rows;
  int* ring_of;  // For a leader, its ring or -1.
  Stretch* stretches;
  Stretch* spare_stretches;
  Word64* order;
  Ring* rings;
  Vertex* vertices;

  // The part for the mask whose edges start at `edge`.
  [[nodiscard]] AFTERMATH_HD RingScratch From(int64_t edge) const {
    return {links + edge,     previous + edge,  rows + edge,
            ring_of + edge,   stretches + edge, spare_stretches + edge,
            order + edge / 2, rings + edge / 2, vertices + edge * kVerticesPerEdge};
  }
};

struct PolygonCounts {
  int rings;
  int vertices;
};

struct Polygons {
  bool holes;
  float tolerance;
  bool walks_rings;  // One thread follows each ring, instead of doubling stretches.

  int32_t* ring_counts;
  int32_t* ring_sizes;
  int32_t* ring_parents;  // Only with holes.
  Vertex* vertices;

  RingScratch scratch;
  PolygonCounts* counts;  // Of each mask.
  PolygonCounts* firsts;  // Of all the masks before each.
};

template <class Team, class Checks>
class RingFinder {
 public:
  AFTERMATH_HD RingFinder(const Polygons& polygons, const Outline& outline, const RingScratch& scratch,
                          Checks checkpoints)
      : polygons_(polygons), outline_(outline), scratch_(scratch), checkpoints_(checkpoints) {}

  // Leaves the mask's rings and vertices in the scratch.
  AFTERMATH_HD PolygonCounts Find() {
    LinkEdges();
    walks_rings() ? WalkRings() : DoubleStretches();
    const int rings = OrderRings();
    PlaceVertices();
    if (polygons_.tolerance > 0) SimplifyRings(rings);
    const int64_t vertices = Scan<Team>(
        rings, [&](int ring) { return scratch_.rings[ring].size; },
        [&](int ring, int64_t before, int64_t) { scratch_.rings[ring].first_output = static_cast<int>(before); });
    return {rings, static_cast<int>(vertices)};
  }

 private:
  [[nodiscard]] AFTERMATH_HD bool walks_rings() const { return Team::kIsSerial && polygons_.walks_rings; }

  template <class Step>
  AFTERMATH_HD void ForEachEdge(const Step& step) {
    for (int edge = Team::Index(); edge < outline_.count; edge += Team::Size()) {
      step(edge);
      checkpoints_.Spend(1);
    }
    Team::Sync();
  }

  [[nodiscard]] AFTERMATH_HD uint32_t VerticesOf(int edge) const {
    uint32_t count = 0;
    outline_.ForEachVertex(scratch_.links, scratch_.previous, edge, [&](uint32_t /*position*/) { ++count; });
    return count;
  }

  [[nodiscard]] AFTERMATH_HD Word64 RowMajorKey(int edge) const { return Word64{scratch_.rows[edge]} << 32 | edge; }

  AFTERMATH_HD void LinkEdges() {
    ForEachEdge([&](int edge) {
      const Link link = outline_.LinkOf(edge);
      scratch_.links[edge] = link;
      scratch_.previous[link.next] = edge;
      scratch_.rows[edge] = outline_.RowOf(edge);
      scratch_.ring_of[edge] = -1;
    });
    ForEachEdge([&](int edge) { scratch_.stretches[edge] = {scratch_.links[edge].next, edge, 0, VerticesOf(edge)}; });
  }

  // Pointer jumping. Once no stretch finds a new leader in the next, each has its ring's.
  AFTERMATH_HD void DoubleStretches() {
    for (bool changed = true; Team::Any(changed);) {
      changed = false;
      Stretch* from = scratch_.stretches;
      for (int edge = Team::Index(); edge < outline_.count; edge += Team::Size()) {
        const Stretch own = from[edge];
        const Stretch next = from[own.end];
        const bool is_new = RowMajorKey(next.leader) < RowMajorKey(own.leader);
        scratch_.spare_stretches[edge] = {next.end, is_new ? next.leader : own.leader,
                                          is_new ? own.vertices + next.to_leader : own.to_leader,
                                          own.vertices + next.vertices};
        changed |= is_new;
      }
      scratch_.stretches = scratch_.spare_stretches;
      scratch_.spare_stretches = from;
    }
  }

  // Gives the same leaders and distances in linear time, and leaves each leader's parent in its spare stretch.
  AFTERMATH_HD void WalkRings() {
    constexpr int kWalked = -1;
    Stretch* stretches = scratch_.stretches;
    for (int first = 0; first < outline_.count; ++first) {
      if (stretches[first].end == kWalked) continue;
      int leader = first;
      for (int edge = scratch_.previous[first]; edge != first; edge = scratch_.previous[edge]) {
        if (RowMajorKey(edge) < RowMajorKey(leader)) leader = edge;
        checkpoints_.Spend(1);
      }
      stretches[leader].end = kWalked;
      uint32_t distance = 0;
      for (int edge = scratch_.previous[leader]; edge != leader; edge = scratch_.previous[edge]) {
        distance += stretches[edge].vertices;
        stretches[edge] = {kWalked, leader, distance, 0};
        checkpoints_.Spend(1);
      }
      // As in ParentOf, but the ring above the first edge has been walked, so a sibling's parent is known.
      const bool has_edge_above = first > 0 && outline_.ColumnOf(first - 1) == outline_.ColumnOf(first);
      int parent = has_edge_above ? stretches[first - 1].leader : -1;
      if (parent >= 0 && Outline::IsTop(parent) == Outline::IsTop(leader)) parent = ParentOf(parent);
      scratch_.spare_stretches[leader].leader = parent;
    }
  }

  // The leader of the ring that encloses a ring, or -1. The edge above a leader belongs to that ring or to a sibling.
  [[nodiscard]] AFTERMATH_HD int ParentOf(int leader) const {
    if (walks_rings()) return scratch_.spare_stretches[leader].leader;
    for (int sibling = leader; sibling > 0 && outline_.ColumnOf(sibling - 1) == outline_.ColumnOf(sibling);) {
      sibling = scratch_.stretches[sibling - 1].leader;
      if (Outline::IsTop(sibling) != Outline::IsTop(leader)) return sibling;
    }
    return -1;
  }

  AFTERMATH_HD void SortLeaders(int rings) {
    if constexpr (Team::kIsSerial) {
      std::sort(scratch_.order, scratch_.order + rings, [&](Word64 a, Word64 b) {
        checkpoints_.Spend(1);
        return a < b;
      });
    } else {
      Team::Sort(scratch_.order, rings);
    }
  }

  // OpenCV gives the rings in the reverse of the order in which its scan meets them.
  AFTERMATH_HD int OrderRings() {
    const auto is_listed = [&](int edge) {
      return scratch_.stretches[edge].leader == edge &&
             (polygons_.holes || (Outline::IsTop(edge) && ParentOf(edge) < 0));
    };
    const auto rings = static_cast<int>(Scan<Team>(outline_.count, is_listed, [&](int edge, int64_t ring, int64_t own) {
      if (own != 0) scratch_.order[ring] = ~RowMajorKey(edge);
      checkpoints_.Spend(1);
    }));
    SortLeaders(rings);
    const auto leader_of = [&](int ring) { return static_cast<int>(~scratch_.order[ring] & INT32_MAX); };
    const auto size_of = [&](int ring) {
      return VerticesOf(leader_of(ring)) + scratch_.stretches[scratch_.links[leader_of(ring)].next].to_leader;
    };
    Scan<Team>(rings, size_of, [&](int ring, int64_t before, int64_t size) {
      scratch_.ring_of[leader_of(ring)] = ring;
      scratch_.rings[ring] = {static_cast<int>(before), static_cast<int>(size), 0, -1};
      checkpoints_.Spend(1);
    });
    for (int ring = Team::Index(); polygons_.holes && ring < rings; ring += Team::Size()) {
      if (const int parent = ParentOf(leader_of(ring)); parent >= 0) {
        scratch_.rings[ring].parent = scratch_.ring_of[parent];
      }
      checkpoints_.Spend(1);
    }
    Team::Sync();
    return rings;
  }

  // OpenCV starts a hole's ring one pixel before its leader's, to the left of the hole's first pixel.
  [[nodiscard]] AFTERMATH_HD bool StartsBeforeLeader(int leader) const {
    if (Outline::IsTop(leader)) return false;
    bool turns_there = false;
    outline_.ForEachVertex(scratch_.links, scratch_.previous, scratch_.previous[leader], [&](uint32_t position) {
      turns_there = position == outline_.edges[leader] - outline_.pitch;
    });
    return turns_there;
  }

  AFTERMATH_HD void PlaceVertices() {
    ForEachEdge([&](int edge) {
      const Stretch stretch = scratch_.stretches[edge];
      if (scratch_.ring_of[stretch.leader] < 0) return;
      const Ring ring = scratch_.rings[scratch_.ring_of[stretch.leader]];
      int place = ring.size - static_cast<int>(stretch.to_leader) + (StartsBeforeLeader(stretch.leader) ? 1 : 0);
      outline_.ForEachVertex(scratch_.links, scratch_.previous, edge, [&](uint32_t position) {
        if (place >= ring.size) place -= ring.size;
        scratch_.vertices[ring.first_vertex + place++] = {static_cast<int32_t>(position / outline_.pitch),
                                                          static_cast<int32_t>(position % outline_.pitch)};
      });
    });
  }

  AFTERMATH_HD void SimplifyRings(int rings) {
    using Lanes = Team::Lanes;
    for (int index = Team::Index() / Lanes::Size(); index < rings; index += Team::Size() / Lanes::Size()) {
      Ring& ring = scratch_.rings[index];
      const int size =
          Simplify<Lanes>(scratch_.vertices + ring.first_vertex, ring.size, polygons_.tolerance, checkpoints_);
      Lanes::Sync();
      if (Lanes::Index() == 0) ring.size = size;
    }
    Team::Sync();
  }

  const Polygons& polygons_;
  Outline outline_;
  RingScratch scratch_;
  Checks checkpoints_;
};

}  // namespace aftermath::detection
