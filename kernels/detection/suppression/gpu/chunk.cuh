// A chunk is the next 1,024 candidates in score order, in shared memory. Thread i of the block handles candidate i. A
// warp's 32 candidates are a tile, so a set of candidates is one 32-bit word for each tile.
#pragma once

#include "kernels/detection/suppression/gpu/scratch.h"
#include "kernels/primitives/bits.h"
#include "kernels/primitives/reduce.cuh"

namespace aftermath::detection {

inline constexpr int kTiles = kChunk / kTile;

using TileWords = unsigned[kTiles];

// The same number as Warp(). The shuffle tells the compiler that it is uniform, so branches on it cannot diverge.
__device__ __forceinline__ int OwnTile() { return __shfl_sync(kWholeWarp, Warp(), 0); }

// A warp's place among all the warps that compare a chunk, across the blocks of the group.
struct GroupWarp {
  int index;
  int count;

  __device__ GroupWarp(int share, int shares) : index(OwnTile() * shares + share), count(shares * kTiles) {}
};

template <class Box>
struct Chunk {
  Box boxes[kChunk];
  int labels[kChunk];

  // A bit for each candidate of `tile` that has the same class as this thread's. The whole warp calls it.
  [[nodiscard]] __device__ unsigned SameClass(int tile, int class_bits) const {
    const int own = labels[threadIdx.x];
    const int of_tile = labels[tile * kTile + Lane()];
    unsigned same = kWholeWarp;
#pragma unroll 2
    for (unsigned bit = 1; bit != 1U << class_bits; bit *= 2) {
      const unsigned set = __ballot_sync(kWholeWarp, (of_tile & bit) != 0);
      same &= (own & bit) != 0 ? set : ~set;
    }
    return same;
  }
};

// A bit for each candidate of `tile` that comes before this lane's candidate in `own_tile`.
__device__ __forceinline__ unsigned Before(int own_tile, int tile) {
  return tile < own_tile ? kWholeWarp : LanesBelow();
}

struct Rank {
  int before;
  int total;
};

// Counts the threads whose `flag` is set: those before this one, and all. The whole block calls it.
__device__ __forceinline__ Rank RankInChunk(bool flag, int size, TileWords& flags) {
  const unsigned of_tile = __ballot_sync(kWholeWarp, flag);
  __syncthreads();
  if (Lane() == 0) flags[Warp()] = of_tile;
  __syncthreads();
  const int count = Lane() * kTile < size ? __popc(flags[Lane()]) : 0;
  return {WarpSum(Lane() < Warp() ? count : 0) + __popc(of_tile & LanesBelow()), WarpSum(count)};
}

// Counts the flagged candidates that come before this thread's and have its class. The whole warp calls it.
template <class Box>
__device__ __noinline__ int SameClassBefore(const Chunk<Box>& chunk, const TileWords& flags, int class_bits) {
  int before = 0;
  for (int tile = OwnTile(); tile >= 0; --tile) {
    if (flags[tile] != 0) before += __popc(flags[tile] & Before(Warp(), tile) & chunk.SameClass(tile, class_bits));
  }
  return before;
}

// Adds each flagged candidate to its class's `counter`, which held `earlier` before this chunk, and returns its rank
// within the class. Ranking is slow, so unless `exact` is set the result is only sure to be on the right side of
// `limit`. The whole block calls it.
template <class Box>
__device__ int RankInClass(const Rules& rules, const Chunk<Box>& chunk, bool flag, int* counter, int earlier, int limit,
                           bool exact, TileWords& flags) {
  const unsigned of_tile = __ballot_sync(kWholeWarp, flag);
  __syncthreads();
  if (Lane() == 0) flags[Warp()] = of_tile;
  if (flag) atomicAdd(counter, 1);
  __syncthreads();
  if (!exact && !__any_sync(kWholeWarp, flag && earlier < limit && *counter > limit)) return earlier;
  return earlier + SameClassBefore(chunk, flags, rules.class_bits);
}

}  // namespace aftermath::detection
