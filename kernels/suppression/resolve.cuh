// The serial part of suppression: one block decides, tile by tile, which of a chunk's candidates stay. Thread i speaks
// for candidate i, through a judge: Absorb() learns what an earlier tile kept, and Decide() settles the warp's own.
#pragma once

#include "kernels/suppression/compare.cuh"

namespace aftermath::suppression {

inline constexpr int kTiles = kChunk / kTile;

// Keeps each live lane that conflicts with no kept one. Each pass settles at least one more; two or three are usual.
__device__ __forceinline__ unsigned KeepGreedily(bool alive, unsigned conflicts) {
  unsigned kept = __ballot_sync(kWholeWarp, alive);
  for (unsigned previous = 0; kept != previous;) {
    previous = kept;
    kept = __ballot_sync(kWholeWarp, alive && (conflicts & kept) == 0);
  }
  return kept;
}

// This lane's conflicts as a team has stored them, read a tile ahead.
class StoredConflicts {
 public:
  __device__ explicit StoredConflicts(const unsigned* words) : words_(words) {
    // Looking at all the warp's words now brings them into L1 together, off the serial path.
    const auto* all = reinterpret_cast<const uint4*>(words - Lane());
    unsigned seen = 0;
#pragma unroll
    for (int i = Lane(), load = 0; load < kTiles / 4; i += kWarpSize, ++load) {
      const uint4 four = i < (Warp() + 1) * kTile / 4 ? all[i] : uint4{};
      seen |= four.x | four.y | four.z | four.w;
    }
    next_ = __any_sync(kWholeWarp, seen != 0) ? *words_ : 0;
  }

  [[nodiscard]] __device__ unsigned Current() const { return next_; }

  __device__ unsigned Advance() {
    const unsigned current = next_;
    next_ = *(words_ += kTile);
    return current;
  }

 private:
  const unsigned* words_;
  unsigned next_;
};

struct PlainJudge {
  bool alive;
  StoredConflicts conflicts;

  __device__ void Absorb(int /*tile*/, unsigned kept) { alive &= (conflicts.Advance() & kept) == 0; }
  [[nodiscard]] __device__ unsigned Decide() const { return KeepGreedily(alive, conflicts.Current()); }
};

// For a block without helpers: compares only the candidates still alive, and only with those that were kept.
template <class Box>
struct LoneJudge {
  const Rules& rules;
  const Chunk<Box>& chunk;
  bool alive;
  unsigned own_conflicts = Conflicts(rules, chunk, Warp(), Warp(), alive ? LanesBelow() : 0);

  __device__ void Absorb(int tile, unsigned kept) {
    if (kept != 0) alive &= Conflicts(rules, chunk, Warp(), tile, alive ? kept : 0) == 0;
  }
  [[nodiscard]] __device__ unsigned Decide() const { return KeepGreedily(alive, own_conflicts); }
};

// For Rules::order_dependent(): follows the class's count, and the overlap that its current threshold must meet.
template <class Box>
struct CountingJudge {
  const Rules& rules;
  const Chunk<Box>& chunk;
  bool alive;
  StoredConflicts conflicts;
  float worst;
  int kept_in_class;

  __device__ void Absorb(int tile, unsigned kept) { Count(tile, kept & SameClass(tile), kept & conflicts.Advance()); }

  // Thresholds only fall and counts only rise, so the first lane that passes now is the next to be kept.
  __device__ unsigned Decide() {
    const unsigned same_class = SameClass(Warp());
    for (unsigned kept = 0;;) {
      alive &= kept_in_class < rules.max_per_class && !(worst > rules.Threshold(kept_in_class));
      const unsigned passing = __ballot_sync(kWholeWarp, alive) & ~kept;
      if (passing == 0) return kept;
      const unsigned next = passing & (0 - passing);
      kept |= next;
      Count(Warp(), next & same_class, next & conflicts.Current());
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

// Every candidate that entered is a blocker, whatever becomes of it.
struct UnforgivingJudge {
  bool alive;
  StoredConflicts conflicts;
  const unsigned* entered;  // A word for each tile.

  __device__ void Absorb(int tile, unsigned /*kept*/) { alive &= (conflicts.Advance() & entered[tile]) == 0; }

  [[nodiscard]] __device__ unsigned Decide() const {
    return __ballot_sync(kWholeWarp, alive && (conflicts.Current() & entered[Warp()]) == 0);
  }
};

// Whether this thread's candidate stays. Only the warps of the chunk's tiles call this, and each leaves once it has
// published its own, so a barrier counts just those that remain.
template <class Judge>
__device__ bool Resolve(Judge judge, int tiles, unsigned (&kept)[kTiles]) {
  constexpr int kBarrier = 1;
  for (int tile = 0; tile < Warp(); ++tile) {
    __barrier_sync_count(kBarrier, (tiles - tile) * kWarpSize);
    judge.Absorb(tile, kept[tile]);
  }
  const unsigned own = judge.Decide();
  if (Lane() == 0) kept[Warp()] = own;
  __barrier_sync_count(kBarrier, (tiles - Warp()) * kWarpSize);
  return (own >> Lane() & 1) != 0;
}

}  // namespace aftermath::suppression
