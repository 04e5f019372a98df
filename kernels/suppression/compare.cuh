// The quadratic part of suppression, which a team shares: each candidate of a chunk against its blockers from earlier
// chunks, and against the candidates before it in the chunk.
#pragma once

#include "kernels/core/bits.h"
#include "kernels/core/reduce.cuh"
#include "kernels/suppression/gpu.h"

namespace aftermath::suppression {

// Sorted candidates, in shared memory.
template <class Box>
struct Chunk {
  Box boxes[kChunk];
  int labels[kChunk];

  // Which candidates of a tile have the class `label`, which may differ between lanes. For a whole warp.
  [[nodiscard]] __device__ unsigned WithLabel(int label, int tile, int class_bits) const {
    const int of_tile = labels[tile * kTile + Lane()];
    unsigned same = kWholeWarp;
#pragma unroll 2
    for (unsigned bit = 1; bit != 1U << class_bits; bit *= 2) {
      const unsigned set = __ballot_sync(kWholeWarp, (of_tile & bit) != 0);
      same &= (label & bit) != 0 ? set : ~set;
    }
    return same;
  }
};

// Which candidates of `tile` come before this lane's, which is in `own_tile`.
__device__ __forceinline__ unsigned Before(int own_tile, int tile) {
  return tile < own_tile ? kWholeWarp : LanesBelow();
}

// One team's part of the scratch memory.
template <class Box>
class Exchange {
 public:
  __device__ Exchange(const GpuScratch& scratch, int team) : scratch_(scratch), team_(team) {}

  [[nodiscard]] __device__ Box& box(int i) const { return reinterpret_cast<Box*>(scratch_.chunks.boxes)[At(i)]; }
  [[nodiscard]] __device__ int& label(int i) const { return scratch_.chunks.labels[At(i)]; }
  [[nodiscard]] __device__ Span& blocker_span(int i) const { return scratch_.blocker_spans[At(i)]; }
  // Written only for a candidate that has blockers.
  [[nodiscard]] __device__ float& worst_overlap(int i) const { return scratch_.worst_overlaps[At(i)]; }

  // Word [tile * kTile] says which of that tile's candidates overlap this lane's candidate in `own_tile`.
  [[nodiscard]] __device__ unsigned* conflicts(int own_tile) const {
    return scratch_.conflicts + (team_ * Triangle(scratch_.chunk_capacity / kTile) + Triangle(own_tile)) * kTile +
           Lane();
  }

  [[nodiscard]] __device__ Box& blocker(int i) const { return reinterpret_cast<Box*>(scratch_.blockers.boxes)[i]; }
  [[nodiscard]] __device__ int& blocker_label(int i) const { return scratch_.blockers.labels[i]; }

 private:
  [[nodiscard]] __device__ int At(int i) const { return team_ * scratch_.chunk_capacity + i; }

  const GpuScratch& scratch_;
  int team_;
};

// For a whole warp. Stops at the first overlap that is sure to suppress.
template <class Box>
__device__ float WorstOverlap(const Rules& rules, const Exchange<Box>& exchange, const Box& box, int label, Span span) {
  constexpr int kInFlight = sizeof(Box) > sizeof(AxisBox) ? 1 : 4;
  float worst = kNoOverlap;
  // A block's warps often have the same blockers. Starting at different ones, they fetch them into L1 for each other.
  const int steps = CeilDiv(span.count, kInFlight * kWarpSize);
  for (int done = 0, step = Warp() < steps ? Warp() : 0; done < steps; ++done, step = step + 1 < steps ? step + 1 : 0) {
    const int first = step * kInFlight * kWarpSize;
    Box blockers[kInFlight];
    int labels[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      // Testing the last blocker again is harmless, and keeps the loads unconditional.
      const int place = span.first + min(first + i * kWarpSize + Lane(), span.count - 1);
      blockers[i] = exchange.blocker(place);
      labels[i] = exchange.blocker_label(place);
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (rules.class_agnostic || labels[i] == label) worst = fmaxf(worst, Overlap(blockers[i], box, rules.metric));
    }
    if (__any_sync(kWholeWarp, worst > rules.threshold)) break;
  }
  return FromOrderedBits(WarpMax(OrderedBits(worst)));
}

// Which boxes of a tile may touch `box`: eight instructions each, with no branch.
__device__ __forceinline__ unsigned Touching(const AxisBox* tile, const AxisBox& box) {
  // Without negative zeros here, boxes that just touch give a sum of positive zero.
  const AxisBox reach{0.0F - box.x1, 0.0F - box.y1, box.x2 + 0.0F, box.y2 + 0.0F};
  unsigned apart = 0;
#pragma unroll 8
  for (int i = kTile - 1; i >= 0; --i) {
    const AxisBox other = tile[i];
    const unsigned signs = BitCast<unsigned>(reach.x2 - other.x1) | BitCast<unsigned>(reach.y2 - other.y1) |
                           BitCast<unsigned>(reach.x1 + other.x2) | BitCast<unsigned>(reach.y1 + other.y2);
    apart = __funnelshift_l(signs, apart, 1);
  }
  return ~apart;
}

// Which of the `rivals` in `tile` are in the group of this lane's candidate in `own_tile`, and overlap it. For a warp.
template <class Box>
__device__ unsigned Conflicts(const Rules& rules, const Chunk<Box>& chunk, int own_tile, int tile, unsigned rivals) {
  // Past this many rivals in any lane, ruling out the distant ones all at once is quicker.
  constexpr int kFewRivals = 5;
  const int own = own_tile * kTile + Lane();
  const Box box = chunk.boxes[own];
  const Box* others = chunk.boxes + tile * kTile;
  if (!rules.class_agnostic) rivals &= chunk.WithLabel(chunk.labels[own], tile, rules.class_bits);
  if constexpr (std::is_same_v<Box, AxisBox>) {
    if (__any_sync(kWholeWarp, __popc(rivals) > kFewRivals)) rivals &= Touching(others, box);
  }
  unsigned conflicts = 0;
  while (rivals != 0) {
    const int rival = HighestBit(rivals);
    rivals ^= 1U << rival;
    if (Overlap(others[rival], box, rules.metric) > rules.metric.floor) conflicts |= 1U << rival;
  }
  return conflicts;
}

// One warp among all those of the blocks that share a chunk.
struct Sharer {
  int index;
  int count;

  __device__ Sharer(int member, int members)
      : index(Warp() * members + member), count(members * (kChunk / kWarpSize)) {}
};

template <class Box>
__device__ void CompareWithinChunk(const Rules& rules, const Chunk<Box>& chunk, const Exchange<Box>& exchange, int size,
                                   Sharer warp) {
  for (int pair = warp.index; pair < Triangle(CeilDiv(size, kTile)); pair += warp.count) {
    // Undoes Triangle(), with room to spare for an approximate root.
    const auto square = static_cast<float>(2 * pair + 1);
    const auto own_tile = static_cast<int>(square * rsqrtf(square) - 0.5F);
    const int tile = pair - Triangle(own_tile);
    const unsigned rivals = own_tile * kTile + Lane() < size ? Before(own_tile, tile) : 0;
    exchange.conflicts(own_tile)[tile * kTile] = Conflicts(rules, chunk, own_tile, tile, rivals);
  }
}

// A lane fetches the span of each of the warp's candidates, so that those without blockers cost nothing.
template <class Box>
__device__ Span FetchSpans(const Exchange<Box>& exchange, int size, Sharer warp) {
  const int own = warp.index + Lane() * warp.count;
  return own < size ? exchange.blocker_span(own) : Span{};
}

template <class Box>
__device__ void CompareWithBlockers(const Rules& rules, const Chunk<Box>& chunk, const Exchange<Box>& exchange,
                                    Span spans, Sharer warp) {
  for (unsigned pending = __ballot_sync(kWholeWarp, spans.count > 0); pending != 0;) {
    const int lane = HighestBit(pending);
    pending ^= 1U << lane;
    const int own = warp.index + lane * warp.count;
    const Span span{__shfl_sync(kWholeWarp, spans.first, lane), __shfl_sync(kWholeWarp, spans.count, lane)};
    const float worst = WorstOverlap(rules, exchange, chunk.boxes[own], chunk.labels[own], span);
    if (Lane() == 0) exchange.worst_overlap(own) = worst;
  }
}

}  // namespace aftermath::suppression
