// The serial part of suppression: given a chunk's conflicts, one block decides tile by tile which candidates stay.
// Thread i speaks for candidate i.
#pragma once

#include "kernels/suppression/compare.cuh"

namespace aftermath::suppression {

inline constexpr int kTiles = kChunk / kTile;

// Only the conflicts matter: a candidate stays unless one that stayed overlaps it.
struct PlainJudge {
  bool alive;

  __device__ void Absorb(int /*tile*/, unsigned conflicts, unsigned kept) { alive &= (conflicts & kept) == 0; }

  // Each pass settles at least one more lane, and two or three nearly always settle all.
  [[nodiscard]] __device__ unsigned Decide(int /*tile*/, unsigned conflicts) const {
    unsigned kept = __ballot_sync(kWholeWarp, alive);
    for (unsigned previous = 0; kept != previous;) {
      previous = kept;
      kept = __ballot_sync(kWholeWarp, alive && (conflicts & kept) == 0);
    }
    return kept;
  }
};

// For Rules::order_dependent(): follows the class's count, and the overlap that its current threshold must meet.
template <class Box>
struct CountingJudge {
  const Rules& rules;
  const Chunk<Box>& chunk;
  bool alive;
  float worst;
  int kept_in_class;

  __device__ void Absorb(int tile, unsigned conflicts, unsigned kept) {
    kept_in_class += __popc(kept & chunk.WithLabel(chunk.labels[threadIdx.x], tile, rules.class_bits));
    for (conflicts &= kept; conflicts != 0; conflicts &= conflicts - 1) {
      const Box& blocker = chunk.boxes[tile * kTile + __ffs(static_cast<int>(conflicts)) - 1];
      worst = fmaxf(worst, Overlap(blocker, chunk.boxes[threadIdx.x], rules.metric));
    }
  }

  // Thresholds only fall and counts only rise, so the first lane that passes now is the next to be kept.
  __device__ unsigned Decide(int tile, unsigned conflicts) {
    for (unsigned kept = 0;;) {
      alive &= kept_in_class < rules.max_per_class && !(worst > rules.Threshold(kept_in_class));
      const unsigned passing = __ballot_sync(kWholeWarp, alive) & ~kept;
      if (passing == 0) return kept;
      const unsigned next = passing & (0 - passing);
      kept |= next;
      Absorb(tile, conflicts, next);
    }
  }
};

// Every candidate that entered is a blocker, whatever becomes of it.
struct UnforgivingJudge {
  bool alive;
  const unsigned* entered;  // A word for each tile.

  __device__ void Absorb(int tile, unsigned conflicts, unsigned /*kept*/) { alive &= (conflicts & entered[tile]) == 0; }

  [[nodiscard]] __device__ unsigned Decide(int tile, unsigned conflicts) {
    Absorb(tile, conflicts, 0);
    return __ballot_sync(kWholeWarp, alive);
  }
};

// Whether this thread's candidate stays. Gives up on the rest of the chunk once `enough` have.
template <class Judge>
__device__ bool Resolve(Judge judge, const unsigned* conflicts, int size, int enough) {
  __shared__ unsigned kept[kTiles];
  const int tiles = CeilDiv(size, kTile);

  // Reading all the words at once brings them into L1, off the serial path below.
  unsigned tiles_in_conflict = 0;
  if (Warp() < tiles) {
#pragma unroll 16
    for (int tile = 0; tile < kTiles; ++tile) {
      if (tile <= Warp() && conflicts[tile * kTile] != 0) tiles_in_conflict |= 1U << tile;
    }
  }
  const auto word = [&](int tile) { return (tiles_in_conflict >> tile & 1) != 0 ? conflicts[tile * kTile] : 0; };

  const unsigned own_word = word(Warp());
  unsigned own_tile_kept = 0;
  for (int tile = 0; tile < tiles && enough > 0; ++tile) {
    const unsigned in_conflict = word(tile);
    if (tile == Warp()) {
      own_tile_kept = judge.Decide(tile, own_word);
      if (Lane() == 0) kept[tile] = own_tile_kept;
    }
    __syncthreads();
    enough -= __popc(kept[tile]);
    if (tile < Warp()) judge.Absorb(tile, in_conflict, kept[tile]);
  }
  return (own_tile_kept >> Lane() & 1) != 0;
}

struct Rank {
  int before;
  int total;
};

// Counts the chunk's flagged candidates. Leaves a word for each tile in `flags`.
__device__ __forceinline__ Rank RankInChunk(bool flag, unsigned* flags) {
  const unsigned of_tile = __ballot_sync(kWholeWarp, flag);
  __syncthreads();
  if (Lane() == 0) flags[Warp()] = of_tile;
  __syncthreads();
  const int count = __popc(flags[Lane()]);
  return {WarpSum(Lane() < Warp() ? count : 0) + __popc(of_tile & LanesBelow()), WarpSum(count)};
}

// Adds the flagged candidates to their classes' counters, and returns how many of its class came before this one.
// `earlier` is what the counter held. Unless `exact`, the result is only sure to be on the right side of `limit`.
template <class Box>
__device__ int RankInClass(const Rules& rules, const Chunk<Box>& chunk, bool flag, int* counter, int earlier, int limit,
                           bool exact, unsigned* flags) {
  const unsigned of_tile = __ballot_sync(kWholeWarp, flag);
  __syncthreads();
  if (Lane() == 0) flags[Warp()] = of_tile;
  if (flag) atomicAdd(counter, 1);
  __syncthreads();
  if (!exact && !__any_sync(kWholeWarp, flag && earlier < limit && *counter > limit)) return earlier;
  for (int tile = 0; tile <= Warp(); ++tile) {
    if (flags[tile] == 0) continue;
    earlier +=
        __popc(flags[tile] & Before(Warp(), tile) & chunk.WithLabel(chunk.labels[threadIdx.x], tile, rules.class_bits));
  }
  return earlier;
}

}  // namespace aftermath::suppression
