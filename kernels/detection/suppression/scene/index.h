// A spatial index of footprints: a packed R-tree, the same on both devices.
//
// Boxes are sorted into slots by group, then by size, then along a Z-order curve. Every 32 slots are a leaf, and every
// 32 nodes have a parent that holds their bounds. Sizes lie apart so that a few large boxes do not widen every leaf.
// The curve's cells scale with the size, so the scene's extent, and strays far outside it, do not matter.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/detection/suppression/footprint.h"
#include "kernels/primitives/bits.h"

namespace aftermath::detection {

inline constexpr int kFanoutBits = 5;
inline constexpr int kFanout = 1 << kFanoutBits;

// The footprints of a leaf's boxes, or the bounds of a node's children.
struct alignas(128) IndexNode {
  static constexpr int kAxes = 3;

  float low[kAxes][kFanout];
  float high[kAxes][kFanout];

  [[nodiscard]] AFTERMATH_HD Footprint Get(int i) const {
    return {{low[0][i], high[0][i]}, {low[1][i], high[1][i]}, {low[2][i], high[2][i]}};
  }

  AFTERMATH_HD void Set(int i, const Footprint& footprint) {
    const Interval axes[kAxes] = {footprint.x, footprint.y, footprint.area};
    for (int axis = 0; axis < kAxes; ++axis) {
      low[axis][i] = axes[axis].low;
      high[axis][i] = axes[axis].high;
    }
  }

  [[nodiscard]] AFTERMATH_HD bool Meets(int i, const Footprint& footprint) const {
    const auto meet = [](Interval a, Interval b) { return a.low <= b.high && b.low <= a.high; };
    const Footprint own = Get(i);
    return meet(own.x, footprint.x) && meet(own.y, footprint.y) && meet(own.area, footprint.area);
  }

  // Of the first `count` entries. A NaN meets nothing, so it is left out.
  [[nodiscard]] AFTERMATH_HD Footprint Bounds(int count) const {
    Interval axes[kAxes] = {kNothing, kNothing, kNothing};
    for (int i = 0; i < count; ++i) {
      for (int axis = 0; axis < kAxes; ++axis) {
        axes[axis] = {Min(axes[axis].low, low[axis][i]), Max(axes[axis].high, high[axis][i])};
      }
    }
    return {axes[0], axes[1], axes[2]};
  }

 private:
  static constexpr Interval kNothing{INFINITY, -INFINITY};
};

// Moves bit i to bit 2i.
AFTERMATH_HD uint64_t SpreadBits(uint32_t value) {
  uint64_t bits = value;
  AFTERMATH_UNROLL(5)
  for (int step = 4; step >= 0; --step) {
    const int shift = 1 << step;
    bits = (bits | bits << shift) & (~uint64_t{0} / ((uint64_t{1} << shift) + 1));
  }
  return bits;
}

// A footprint's size class, above its centre's place on the curve. A class spans a factor of 8.
AFTERMATH_HD uint64_t PlaceOnCurve(const Footprint& footprint) {
  constexpr int kCellBits = 28;
  const float x = footprint.x.low / 2 + footprint.x.high / 2;
  const float y = footprint.y.low / 2 + footprint.y.high / 2;
  const float longer = Max(footprint.x.high - footprint.x.low, footprint.y.high - footprint.y.low);
  // Counting a box as no smaller than its coordinates' last few bits keeps its cell within kCellBits.
  const float size = Max(longer, Max(fabsf(x), fabsf(y)) * 0x1p-20F);
  // Unbounded footprints and empty ones each have a place of their own.
  if (!IsFinite(x) || !IsFinite(y) || !IsFinite(size)) return ~uint64_t{0} - (longer > 0 ? 1 : 0);
  const int size_class = static_cast<int>(BitCast<uint32_t>(fabsf(size)) >> 23) / 3;
  // A cell is a sixteenth of the class's least size, which is 2^(3 * size_class - 127).
  const auto cells_per_unit = BitCast<double>(int64_t{1023 + 127 + 4 - 3 * size_class} << 52);
  const auto cell = [&](float at) { return static_cast<uint32_t>(at * cells_per_unit + (1 << (kCellBits - 1))); };
  return static_cast<uint64_t>(size_class) << 2 * kCellBits | SpreadBits(cell(y)) << 1 | SpreadBits(cell(x));
}

// A 128-bit number whose ascending order is that of the slots. No two are equal.
struct alignas(16) SlotKey {
  uint64_t low;
  uint64_t high;

  static AFTERMATH_HD SlotKey Of(uint32_t group, uint64_t place, int rank) {
    return {place << 32 | static_cast<uint32_t>(rank), uint64_t{group} << 32 | place >> 32};
  }

  [[nodiscard]] AFTERMATH_HD uint32_t group() const { return static_cast<uint32_t>(high >> 32); }
  [[nodiscard]] AFTERMATH_HD int rank() const { return static_cast<int>(low & INT32_MAX); }
};

struct alignas(8) SlotRange {
  int begin;
  int end;

  // A bit for each entry of a node that covers some of the range. The node itself must cover some.
  [[nodiscard]] AFTERMATH_HD uint32_t EntriesOf(int level, int node) const {
    const int first = (begin >> level * kFanoutBits) - node * kFanout;
    const int last = ((end - 1) >> level * kFanoutBits) - node * kFanout;
    return ~0U << Max(first, 0) & ~0U >> (kFanout - 1 - Min(last, kFanout - 1));
  }
};

// How one thread searches a node. The CPU's vectors and the GPU's warps have their own.
struct SerialSearch {
  static AFTERMATH_HD uint32_t Meeting(const IndexNode& node, uint32_t entries, const Footprint& footprint) {
    uint32_t meeting = 0;
    for (; entries != 0; entries &= entries - 1) {
      const int i = LowestBit(entries);
      meeting |= node.Meets(i, footprint) ? 1U << i : 0;
    }
    return meeting;
  }
};

struct SpatialIndex {
  static constexpr int kMaxLevels = 7;

  IndexNode* nodes[kMaxLevels];  // Level 0 has the leaves.
  int entries[kMaxLevels];       // In all of a level's nodes.
  int levels;                    // At least 2.

  [[nodiscard]] AFTERMATH_HD Footprint Entry(int level, int entry) const {
    return nodes[level][entry >> kFanoutBits].Get(entry & (kFanout - 1));
  }

  AFTERMATH_HD void SetEntry(int level, int entry, const Footprint& footprint) const {
    nodes[level][entry >> kFanoutBits].Set(entry & (kFanout - 1), footprint);
  }

  // Fills an entry from the node below it.
  AFTERMATH_HD void Bound(int level, int entry) const {
    SetEntry(level, entry, nodes[level - 1][entry].Bounds(Min(entries[level - 1] - entry * kFanout, kFanout)));
  }

  // Calls visit(node, entries) for each node of level `bottom` with entries that cover some of `range` and meet
  // `footprint`, until that returns false. Returns how many nodes it searched.
  template <class Search, class Visit>
  // NOLINTNEXTLINE(modernize-use-nodiscard): most callers want only the visits.
  AFTERMATH_HD int Walk(const Footprint& footprint, SlotRange range, int bottom, const Visit& visit) const {
    const int top = Max(HighestBit((range.begin ^ (range.end - 1)) | 1) / kFanoutBits, bottom);
    uint32_t pending[kMaxLevels] = {};
    int level = top;
    int node = range.begin >> top * kFanoutBits >> kFanoutBits;
    for (int searched = 1;; ++searched) {
      uint32_t meeting = Search::Meeting(nodes[level][node], range.EntriesOf(level, node), footprint);
      if (level == bottom) {
        if (meeting != 0 && !visit(node, meeting)) return searched;
        meeting = 0;
      }
      for (; meeting == 0; meeting = pending[++level], node >>= kFanoutBits) {
        if (level == top) return searched;
      }
      pending[level--] = meeting & (meeting - 1);
      node = node * kFanout + LowestBit(meeting);
    }
  }
};

}  // namespace aftermath::detection
