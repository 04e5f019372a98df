// The quadratic part of suppression, which the blocks of a group share. Each candidate of a chunk is compared with the
// suppressors from earlier chunks, which gives its largest overlap, and with the candidates before it in the chunk,
// which gives a row of the conflict matrix. A box's neighbors are those that the broad phase could not rule out.
#pragma once

#include "kernels/detection/suppression/gpu/broad_phase.cuh"
#include "kernels/detection/suppression/gpu/group_scratch.cuh"

namespace aftermath::detection {

// The largest overlap of `box` with the suppressors in `span`, or any overlap that is sure to suppress it. The whole
// warp calls it for one box, and the lanes split the suppressors.
template <class Box>
__device__ float MaxOverlap(const Rules& rules, const GroupScratch<Box>& group_scratch, const Box& box, int label,
                            PackedFootprint cells, Span span) {
  constexpr int kInFlight = 4;
  float max_overlap = kNoOverlap;
  for (int done = 0; done < span.count && !__any_sync(kWholeWarp, max_overlap > rules.threshold); done += kChunk) {
    const int first = span.first + done + Lane();
    const int left = min(span.count - done, kChunk);
    // Bit i stands for the suppressor at first + 32 * i.
    unsigned neighbors = 0;
    // A block's warps often read the same suppressors. Each starts at a different one, so they fill L1 for each other.
    const int steps = CeilDiv(left, kInFlight * kWarpSize) * kInFlight;
    const int start = Warp() * kInFlight % kWarpSize < steps ? Warp() * kInFlight % kWarpSize : 0;
#pragma unroll 2
    for (int turn = start; turn < start + steps; turn += kInFlight) {
      const int step = turn < steps ? turn : turn - steps;
      const PackedFootprint* others = &group_scratch.suppressor_cells(first + step * kWarpSize);
      const int beyond_own = left - step * kWarpSize - Lane();
      PackedFootprint loaded[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i)
        loaded[i] = i * kWarpSize < beyond_own ? others[i * kWarpSize] : PackedFootprint{kMeetsNothing};
      unsigned meeting = 0;
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) meeting |= Meet(loaded[i], cells) ? 1U << i : 0;
      neighbors |= meeting << step;
    }
    for (; neighbors != 0; neighbors ^= 1U << HighestBit(neighbors)) {
      const int place = first + HighestBit(neighbors) * kWarpSize;
      const Box suppressor = group_scratch.suppressor(place);
      if (rules.InOneGroup(group_scratch.suppressor_label(place), label))
        max_overlap = fmaxf(max_overlap, Overlap(suppressor, box, rules.metric));
    }
  }
  return FromOrderedBits(WarpMax(OrderedBits(max_overlap)));
}

// Returns those of the `neighbors` in `tile` that can suppress candidate `own`.
template <class Box>
__device__ unsigned Overlapping(const Rules& rules, const Chunk<Box>& chunk, int tile, int own, unsigned neighbors) {
  unsigned overlapping = 0;
  while (neighbors != 0) {
    const int neighbor = HighestBit(neighbors);
    neighbors ^= 1U << neighbor;
    const int other = tile * kTile + neighbor;
    if (!rules.InOneGroup(chunk.labels[other], chunk.labels[own])) continue;
    if (Overlap(chunk.boxes[other], chunk.boxes[own], rules.metric) > rules.metric.lowest_threshold)
      overlapping |= 1U << neighbor;
  }
  return overlapping;
}

__device__ __forceinline__ int Triangle(int rows) { return rows * (rows + 1) >> 1; }

// Fills the conflict matrix, whose tiles form a triangle. Each warp takes consecutive pairs of tiles, column by column,
// so it can reuse one BitmapIndex for many of them.
template <class Box>
__device__ void CompareWithinChunk(const Rules& rules, const Chunk<Box>& chunk, const PackedFootprint* cells,
                                   const GroupScratch<Box>& group_scratch, int size, GroupWarp warp) {
  const int tiles = CeilDiv(size, kTile);
  const int pairs = Triangle(tiles);
  const int each = __float2int_ru(__fdividef(static_cast<float>(pairs) - 0.5F, static_cast<float>(warp.count)));
  const int first = warp.index * each;
  // The inverse of Triangle(). Rounding down leaves a margin for the approximate square root.
  const auto square = static_cast<float>(2 * first + 1);
  const auto from_last = static_cast<int>(square * rsqrtf(square) - 0.5F);

  int own_tile = tiles - 1 - (first - Triangle(from_last));
  for (int tile = tiles - 1 - from_last, left = min(each, pairs - first); left > 0; --tile, own_tile = tiles - 1) {
    const BitmapIndex index(cells[tile * kTile + Lane()]);
    for (; own_tile >= tile && left > 0; --own_tile, --left) {
      const int own = own_tile * kTile + Lane();
      unsigned neighbors = index.Meeting(cells[own]);
      neighbors &= own < size ? Before(own_tile, tile) : 0;
      const ConflictRow row = group_scratch.conflicts(own_tile);
      row[tile] = Overlapping(rules, chunk, tile, own, neighbors);
      if (tile == own_tile) row.PadAfter(tile);
    }
  }
}

// Lane i loads the suppressor span of the warp's i-th candidate, so that one ballot skips all those with none.
template <class Box>
__device__ Span FetchSpans(const GroupScratch<Box>& group_scratch, int size, GroupWarp warp) {
  const int own = warp.index + Lane() * warp.count;
  return own < size ? group_scratch.suppressor_span(own) : Span{};
}

template <class Box>
__device__ void CompareWithSuppressors(const Rules& rules, const Chunk<Box>& chunk, const PackedFootprint* cells,
                                       const GroupScratch<Box>& group_scratch, Span spans, GroupWarp warp) {
  for (unsigned pending = __ballot_sync(kWholeWarp, spans.count > 0); pending != 0;) {
    const int lane = HighestBit(pending);
    pending ^= 1U << lane;
    const int own = warp.index + lane * warp.count;
    const Span span{__shfl_sync(kWholeWarp, spans.first, lane), __shfl_sync(kWholeWarp, spans.count, lane)};
    const float max_overlap = MaxOverlap(rules, group_scratch, chunk.boxes[own], chunk.labels[own], cells[own], span);
    if (Lane() == 0) group_scratch.max_overlap(own) = max_overlap;
  }
}

}  // namespace aftermath::detection
