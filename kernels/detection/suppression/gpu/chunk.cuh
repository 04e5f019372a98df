// Sorted candidates in shared memory. Thread i speaks for candidate i, so a warp has a tile, and a set of candidates is
// a word for each tile.
#pragma once

#include "kernels/detection/suppression/gpu/scratch.h"
#include "kernels/primitives/bits.h"
#include "kernels/primitives/reduce.cuh"

namespace aftermath::detection {

inline constexpr int kTiles = kChunk / kTile;

using TileWords = unsigned[kTiles];

// Warp(), in a form that the compiler knows to be the same in every lane.
__device__ __forceinline__ int OwnTile() { return __shfl_sync(kWholeWarp, Warp(), 0); }

// One warp among those of all the shares into which a chunk's comparisons are cut.
struct GroupWarp {
  int index;
  int count;

  __device__ GroupWarp(int share, int shares) : index(OwnTile() * shares + share), count(shares * kTiles) {}
};

template <class Box>
struct Chunk {
  Box boxes[kChunk];
  int labels[kChunk];

  // Which candidates of a tile have the class of this thread's. For a whole warp.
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

// Which candidates of `tile` come before this lane's, which is in `own_tile`.
__device__ __forceinline__ unsigned Before(int own_tile, int tile) {
  return tile < own_tile ? kWholeWarp : LanesBelow();
}

struct Rank {
  int before;
  int total;
};

// Counts the flagged candidates of a chunk of `size`.
__device__ __forceinline__ Rank RankInChunk(bool flag, int size, TileWords& flags) {
  const unsigned of_tile = __ballot_sync(kWholeWarp, flag);
  __syncthreads();
  if (Lane() == 0) flags[Warp()] = of_tile;
  __syncthreads();
  const int count = Lane() * kTile < size ? __popc(flags[Lane()]) : 0;
  return {WarpSum(Lane() < Warp() ? count : 0) + __popc(of_tile & LanesBelow()), WarpSum(count)};
}

// How many flagged candidates of its class come before this one. For a whole warp.
template <class Box>
__device__ __noinline__ int SameClassBefore(const Chunk<Box>& chunk, const TileWords& flags, int class_bits) {
  int before = 0;
  for (int tile = OwnTile(); tile >= 0; --tile) {
    if (flags[tile] != 0) before += __popc(flags[tile] & Before(Warp(), tile) & chunk.SameClass(tile, class_bits));
  }
  return before;
}

// Adds the flagged candidates to their classes' counters, and returns how many of its class came before this one.
// `earlier` is what the counter held. Unless `exact`, the result is only sure to be on the right side of `limit`.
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
