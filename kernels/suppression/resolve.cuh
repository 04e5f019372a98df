// Deciding which of a chunk's candidates stay, in one block whose thread i speaks for candidate i. `conflicts` is
// Exchange::conflicts of the thread's tile, and a set of candidates is a word for each tile.
#pragma once

#include "kernels/suppression/compare.cuh"

namespace aftermath::suppression {

using TileWords = unsigned[kChunk / kTile];

// Keeps each live lane that conflicts with no kept one. Each pass settles at least one more; two or three are usual.
__device__ __forceinline__ unsigned KeepGreedily(bool alive, unsigned conflicts) {
  unsigned kept = __ballot_sync(kWholeWarp, alive);
  for (unsigned previous = 0; kept != previous;) {
    previous = kept;
    kept = __ballot_sync(kWholeWarp, alive && (conflicts & kept) == 0);
  }
  return kept;
}

// A candidate's conflicts in earlier tiles, of which few have any.
class EarlierConflicts {
 public:
  // Reads all the words at once, which also brings them into L1.
  __device__ EarlierConflicts(const unsigned* words, int tiles) : words_(words) {
    constexpr int kInFlight = 16;
#pragma unroll
    for (int first = 0; first < kChunk / kTile; first += kInFlight) {
      if (first >= tiles) break;
      unsigned loaded[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) loaded[i] = first + i < tiles ? words[(first + i) * kTile] : 0;
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) tiles_ |= loaded[i] != 0 ? 1U << (kTile - 1 - first - i) : 0;
    }
  }

  // The best boxes come first, and are the likeliest to be in the set.
  [[nodiscard]] __device__ bool AnyIn(const TileWords& set) const {
    for (unsigned tiles = tiles_; tiles != 0; tiles ^= 1U << HighestBit(tiles)) {
      const int tile = kTile - 1 - HighestBit(tiles);
      if ((words_[tile * kTile] & set[tile]) != 0) return true;
    }
    return false;
  }

 private:
  const unsigned* words_;
  unsigned tiles_ = 0;  // The highest bit is tile 0.
};

// All tiles decide at once, on what the others kept last time, until nothing changes. That is the greedy answer: each
// pass settles at least one more tile. Real detections take two to six passes.
__device__ __forceinline__ bool ResolveTogether(bool alive, const unsigned* conflicts, TileWords& kept) {
  const bool idle = !__any_sync(kWholeWarp, alive);
  const unsigned own_conflicts = idle ? 0 : conflicts[Warp() * kTile];
  const EarlierConflicts earlier(conflicts, idle ? 0 : Warp());
  unsigned own = KeepGreedily(alive, own_conflicts);
  for (bool changed = true; changed;) {
    if (Lane() == 0) kept[Warp()] = own;
    __syncthreads();
    const unsigned previous = own;
    if (!idle) own = KeepGreedily(alive && !earlier.AnyIn(kept), own_conflicts);
    changed = AnyThread(own != previous);
  }
  return (own >> Lane() & 1) != 0;
}

// For Rules::all_entered_block, under which no decision depends on another.
__device__ __forceinline__ bool ResolveAgainstAll(bool alive, const unsigned* conflicts, const TileWords& entered) {
  return alive && (conflicts[Warp() * kTile] & entered[Warp()]) == 0 &&
         !EarlierConflicts(conflicts, Warp()).AnyIn(entered);
}

// Tile by tile, through a judge: Absorb() learns what an earlier tile kept, and Decide() settles the warp's own.
template <class Judge>
__device__ bool ResolveInOrder(Judge judge, int tiles, TileWords& kept) {
  unsigned own = 0;
  for (int tile = 0; tile < tiles; ++tile) {
    if (tile == Warp()) {
      own = judge.Decide();
      if (Lane() == 0) kept[tile] = own;
    }
    __syncthreads();
    if (tile < Warp() && kept[tile] != 0 && __any_sync(kWholeWarp, judge.alive)) judge.Absorb(tile, kept[tile]);
  }
  return (own >> Lane() & 1) != 0;
}

// For a block without helpers: compares only the candidates still alive, and only with those that were kept.
template <class Box>
struct LoneJudge {
  const Rules& rules;
  const Chunk<Box>& chunk;
  bool alive;
  unsigned own_conflicts = Conflicts(rules, chunk, Warp(), Warp(), alive ? LanesBelow() : 0);

  __device__ void Absorb(int tile, unsigned kept) {
    alive &= Conflicts(rules, chunk, Warp(), tile, alive ? kept : 0) == 0;
  }
  [[nodiscard]] __device__ unsigned Decide() const { return KeepGreedily(alive, own_conflicts); }
};

// For Rules::order_dependent(): follows the class's count, and the overlap that its current threshold must meet.
template <class Box>
struct CountingJudge {
  const Rules& rules;
  const Chunk<Box>& chunk;
  bool alive;
  const unsigned* conflicts;
  float worst;
  int kept_in_class;

  __device__ void Absorb(int tile, unsigned kept) {
    Count(tile, kept & SameClass(tile), kept & conflicts[tile * kTile]);
  }

  // Thresholds only fall and counts only rise, so the first lane that passes now is the next to be kept.
  __device__ unsigned Decide() {
    const unsigned same_class = SameClass(Warp());
    for (unsigned kept = 0;;) {
      alive &= kept_in_class < rules.max_per_class && !(worst > rules.Threshold(kept_in_class));
      const unsigned passing = __ballot_sync(kWholeWarp, alive) & ~kept;
      if (passing == 0) return kept;
      const unsigned next = passing & (0 - passing);
      kept |= next;
      Count(Warp(), next & same_class, next & conflicts[Warp() * kTile]);
    }
  }

  [[nodiscard]] __device__ unsigned SameClass(int tile) const {
    return chunk.WithLabel(chunk.labels[threadIdx.x], tile, rules.class_bits);
  }

  __device__ void Count(int tile, unsigned of_class, unsigned overlapping) {
    kept_in_class += __popc(of_class);
    for (; overlapping != 0; overlapping ^= 1U << HighestBit(overlapping)) {
      const Box& blocker = chunk.boxes[tile * kTile + HighestBit(overlapping)];
      worst = fmaxf(worst, Overlap(blocker, chunk.boxes[threadIdx.x], rules.metric));
    }
  }
};

}  // namespace aftermath::suppression
