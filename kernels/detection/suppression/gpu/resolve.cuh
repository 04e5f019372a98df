// Turns a chunk's conflict matrix into decisions. Greedy suppression is sequential, but it is also the fixed point of
// "keep a box if no kept earlier box conflicts with it", which all threads can iterate in parallel.
#pragma once

#include "kernels/detection/suppression/gpu/group_scratch.cuh"

namespace aftermath::detection {

// The fixed point within one tile: returns a bit for each lane that is kept. Each pass settles at least one more lane,
// and two or three passes are usual.
__device__ __forceinline__ unsigned KeepGreedily(bool alive, unsigned conflicts) {
  unsigned kept = __ballot_sync(kWholeWarp, alive);
  for (unsigned previous = 0; kept != previous;) {
    previous = kept;
    kept = __ballot_sync(kWholeWarp, alive && (conflicts & kept) == 0);
  }
  return kept;
}

// A candidate's conflicts with the `tiles` before its own. Most words are zero, so it remembers which ones to read.
class EarlierConflicts {
 public:
  // Reads the whole row, which also brings it into L1. Keeping it in registers would make them spill.
  __device__ EarlierConflicts(ConflictRow row, int tiles) : row_(row), tiles_(tiles) {
    constexpr int kInFlight = 4;
#pragma unroll
    for (int first = 0; first < kTiles; first += 4 * kInFlight) {
      if (first >= tiles) break;
      uint4 loaded[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) loaded[i] = first + 4 * i < tiles ? row.Four(first + 4 * i) : uint4{};
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if ((loaded[i].x | loaded[i].y | loaded[i].z | loaded[i].w) != 0) firsts_ |= 1U << (kTiles - 1 - first - 4 * i);
      }
    }
  }

  // Whether it conflicts with any candidate in `set`. Early tiles hold the best boxes, so they are tried first.
  [[nodiscard]] __device__ bool AnyIn(const TileWords& set) const {
    for (unsigned firsts = firsts_; firsts != 0; firsts ^= 1U << HighestBit(firsts)) {
      const int first = kTiles - 1 - HighestBit(firsts);
      const uint4 own = row_.Four(first);
      const uint4 in_set = *reinterpret_cast<const uint4*>(set + first);
      const auto common = [&](int i, unsigned a, unsigned b) { return i < tiles_ - first ? a & b : 0; };
      if (((own.x & in_set.x) | common(1, own.y, in_set.y) | common(2, own.z, in_set.z) | common(3, own.w, in_set.w)) !=
          0) {
        return true;
      }
    }
    return false;
  }

 private:
  ConflictRow row_;
  int tiles_;
  unsigned firsts_ = 0;  // Bit 31 - t is set if tiles t to t + 3 have a conflict, for t a multiple of 4.
};

// Returns whether this thread's candidate is kept. In each pass every tile decides from what the others kept in the
// last, until nothing changes. Each pass settles at least one more tile, and real detections take two to six. If
// suppressed boxes still suppress, no decision depends on another, so one pass is enough.
__device__ __forceinline__ bool ResolveTogether(bool alive, ConflictRow row, bool suppressed_still_suppress,
                                                bool admitted, TileWords* suppressing) {
  const int tiles = __any_sync(kWholeWarp, alive) ? OwnTile() : 0;
  const unsigned own_conflicts = alive ? row[Warp()] : 0;
  const EarlierConflicts earlier(row, tiles);
  unsigned own = suppressed_still_suppress ? __ballot_sync(kWholeWarp, admitted) : KeepGreedily(alive, own_conflicts);
  bool changed = true;
  // `suppressing` is double-buffered, so each pass needs only one barrier.
  for (int side = 0;; side ^= 1) {
    if (Lane() == 0) suppressing[side][Warp()] = own;
    if (!AnyThread(changed)) return (own >> Lane() & 1) != 0;
    const bool unsuppressed = alive && !earlier.AnyIn(suppressing[side]);
    if (suppressed_still_suppress) return unsuppressed && (own_conflicts & own) == 0;
    const unsigned previous = own;
    own = KeepGreedily(unsuppressed, own_conflicts);
    changed = own != previous;
  }
}

// What decides a candidate when its threshold or its class's cap depends on the boxes kept before it.
struct History {
  float max_overlap;
  int kept_in_class;

  [[nodiscard]] __device__ bool Passes(const Rules& rules) const {
    return kept_in_class < rules.max_per_class && !(max_overlap > rules.Threshold(kept_in_class));
  }
};

// For Rules::order_dependent(). Tiles are decided one after another, and only the lanes within a tile iterate to a
// fixed point. Returns whether this thread's candidate is kept.
template <class Box>
__device__ bool ResolveInOrder(const Rules& rules, const Chunk<Box>& chunk, ConflictRow row, int size, bool alive,
                               History history, TileWords& kept) {
  unsigned own = 0;
  for (int tile = 0; tile * kTile < size; ++tile) {
    // Thresholds only fall and counts only rise, so a candidate that fails here can never pass later.
    alive &= history.Passes(rules);
    const bool waiting = tile <= Warp() && __any_sync(kWholeWarp, alive);
    const unsigned same_class = waiting ? chunk.SameClass(tile, rules.class_bits) & Before(Warp(), tile) : 0;
    const unsigned neighbors = waiting && alive ? row[tile] : 0;
    const auto after = [&](unsigned of_tile) {
      History later{history.max_overlap, history.kept_in_class + __popc(of_tile & same_class)};
      for (unsigned left = of_tile & neighbors; left != 0; left ^= 1U << HighestBit(left)) {
        const Box& suppressor = chunk.boxes[tile * kTile + HighestBit(left)];
        later.max_overlap = fmaxf(later.max_overlap, Overlap(suppressor, chunk.boxes[threadIdx.x], rules.metric));
      }
      return later;
    };
    if (tile == Warp()) {
      own = __ballot_sync(kWholeWarp, alive);
      for (unsigned previous = 0; own != previous;) {
        previous = own;
        own = __ballot_sync(kWholeWarp, alive && after(own).Passes(rules));
      }
      if (Lane() == 0) kept[tile] = own;
    }
    __syncthreads();
    if (tile < Warp()) history = after(kept[tile]);
  }
  return (own >> Lane() & 1) != 0;
}

}  // namespace aftermath::detection
