// The quadratic part of suppression, which a team shares: each candidate of a chunk against its blockers from earlier
// chunks, and against the candidates before it in the chunk.
#pragma once

#include "kernels/suppression/gpu.h"
#include "kernels/suppression/reduce.cuh"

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
    for (int bit = 0; bit < class_bits; ++bit) {
      const unsigned set = __ballot_sync(kWholeWarp, of_tile >> bit & 1);
      same &= (label >> bit & 1) != 0 ? set : ~set;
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
  for (int first = 0; first < span.count; first += kInFlight * kWarpSize) {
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

template <class Box>
__device__ unsigned Conflicts(const Rules& rules, const Chunk<Box>& chunk, int size, int own_tile, int tile) {
  const int own = own_tile * kTile + Lane();
  const Box box = chunk.boxes[own];
  unsigned rivals = Before(own_tile, tile);
  if (!rules.class_agnostic) rivals &= chunk.WithLabel(chunk.labels[own], tile, rules.class_bits);
  unsigned conflicts = 0;
  for (rivals = own < size ? rivals : 0; rivals != 0; rivals &= rivals - 1) {
    const int rival = __ffs(static_cast<int>(rivals)) - 1;
    if (Overlap(chunk.boxes[tile * kTile + rival], box, rules.metric) > rules.metric.floor) conflicts |= 1U << rival;
  }
  return conflicts;
}

// One block's share, as `member` of `members`.
template <class Box>
__device__ void Compare(const Rules& rules, const Chunk<Box>& chunk, const Exchange<Box>& exchange, int size,
                        int member, int members) {
  const int warp = Warp() * members + member;
  const int warps = members * (kChunk / kWarpSize);

  // A lane fetches the span of each of the warp's candidates, so that those without blockers cost nothing.
  const int fetched = warp + Lane() * warps;
  const Span spans = fetched < size ? exchange.blocker_span(fetched) : Span{};

  int own_tile = 0;
  for (int pair = warp; pair < Triangle(CeilDiv(size, kTile)); pair += warps) {
    while (Triangle(own_tile + 1) <= pair) ++own_tile;
    const int tile = pair - Triangle(own_tile);
    exchange.conflicts(own_tile)[tile * kTile] = Conflicts(rules, chunk, size, own_tile, tile);
  }

  for (unsigned pending = __ballot_sync(kWholeWarp, spans.count > 0); pending != 0; pending &= pending - 1) {
    const int lane = __ffs(static_cast<int>(pending)) - 1;
    const int own = warp + lane * warps;
    const Span span{__shfl_sync(kWholeWarp, spans.first, lane), __shfl_sync(kWholeWarp, spans.count, lane)};
    const float worst = WorstOverlap(rules, exchange, chunk.boxes[own], chunk.labels[own], span);
    if (Lane() == 0) exchange.worst_overlap(own) = worst;
  }
}

}  // namespace aftermath::suppression
