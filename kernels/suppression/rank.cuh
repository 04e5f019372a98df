// Counting flagged candidates in a chunk, of which thread i speaks for candidate i. `flags` holds a word for each tile.
#pragma once

#include "kernels/suppression/compare.cuh"

namespace aftermath::suppression {

struct Rank {
  int before;
  int total;
};

// Counts the chunk's flagged candidates. Leaves their flags in `flags`.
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
