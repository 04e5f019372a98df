// The broad phase: rules out, in a few integer instructions, most pairs of boxes that cannot suppress each other. Each
// box's Footprint is quantised to seven bits on each axis, and only boxes whose quantised intervals all meet get an
// exact IoU test.
#pragma once

#include "kernels/detection/suppression/gpu/chunk.cuh"
#include "kernels/detection/suppression/gpu/scratch.h"
#include "kernels/primitives/reduce.cuh"

namespace aftermath::detection {

inline constexpr int kCells = 128;
inline constexpr unsigned kTopBits = 0x80808080;
inline constexpr PackedFootprint kMeetsNothing{~kTopBits, kTopBits};  // Its class group is an empty interval.

// False only if neither box can suppress the other. One subtraction compares four intervals: a byte keeps its top bit
// unless that interval of one box starts after the other's ends.
__device__ __forceinline__ bool Meet(const PackedFootprint& a, const PackedFootprint& b) {
  return (~((a.last - b.first) & (b.last - a.first)) & kTopBits) == 0;
}

// Roughly 8 * log2(area), plus a constant: the float's exponent and the top three bits of its mantissa.
__device__ __forceinline__ int EighthOctaves(float area) { return BitCast<int>(fabsf(area)) >> 20; }

// Fits the quantiser's range to a sample of 32 boxes, one for each lane. The whole warp calls it.
template <class Box>
__device__ Quantizer QuantizerFor(const Box* boxes, int count) {
  constexpr int kLargestSampleCell = kCells - 12;
  const auto spanning = [](float place) {
    const float lowest = FromOrderedBits(~WarpMax(~OrderedBits(place)));
    const float scale = __fdividef(1, FromOrderedBits(WarpMax(OrderedBits(place))) - lowest);
    return Quantizer::Axis{lowest, scale > 0 && scale < INFINITY ? scale : 1};
  };
  const AxisBox sample = Hull(boxes[Lane() * count / kWarpSize]);
  return {spanning(sample.x1 / 2 + sample.x2 / 2), spanning(sample.y1 / 2 + sample.y2 / 2),
          static_cast<int>(WarpMax(EighthOctaves(Area(sample, 0)))) - kLargestSampleCell};
}

// The whole block calls this, and may read `quantizer` after its next barrier.
template <class Box>
__device__ void FitQuantizer(const Box* boxes, int count, Quantizer& quantizer) {
  if (OwnTile() == 0) {
    const Quantizer fitted = QuantizerFor(boxes, count);
    if (Lane() == 0) quantizer = fitted;
  }
}

__device__ __forceinline__ PackedFootprint Quantize(const Quantizer& quantizer, const Footprint& footprint, int group) {
  const auto along = [](Quantizer::Axis axis, float place) {
    // Adding 2^23 rounds the float to a whole number, which then lies in its lowest byte.
    return BitCast<unsigned>(fmaf(__saturatef((place - axis.origin) * axis.scale), kCells - 1, 0x1p23F));
  };
  const auto pack = [&](float x, float y, float area) {
    const unsigned size = min(max(EighthOctaves(area) - quantizer.first_area, 0), kCells - 1);
    return __byte_perm(__byte_perm(along(quantizer.x, x), along(quantizer.y, y), 0x40),
                       __byte_perm(size, group & (kCells - 1), 0x40), 0x5410);
  };
  return {pack(footprint.x.low, footprint.y.low, footprint.area.low),
          pack(footprint.x.high, footprint.y.high, footprint.area.high) | kTopBits};
}

// A bitmap index over a tile of 32 candidates. It answers Meet() between one box and the whole tile at once, at a
// quarter of the resolution.
//
// Each axis is divided into 32 slabs of four cells. For each axis and slab, one word has a bit for every candidate that
// starts in or before the slab, and another for every candidate that ends in or after it. A seventh word has the
// candidates of each class group. A query is the AND of seven words. Lane i of the warp holds the words of slab i.
class BitmapIndex {
 public:
  static constexpr int kAxes = 3;
  static constexpr int kWords = 2 * kAxes + 1;

  using Stored = unsigned[kWords][kWarpSize];

  // The whole warp builds the index. Each lane gives one candidate of the tile.
  __device__ explicit BitmapIndex(const PackedFootprint& cells) {
#pragma unroll
    for (int axis = 0; axis < kAxes; ++axis) {
      words_[2 * axis] = Transposed(~0U << Slab(cells.first, axis) % kWarpSize);
      words_[2 * axis + 1] = Transposed(~(~1U << Slab(cells.last, axis) % kWarpSize));
    }
    words_[2 * kAxes] = Transposed(1U << Group(cells) % kWarpSize);
  }

  __device__ void Store(Stored& stored) const {
#pragma unroll
    for (int word = 0; word < kWords; ++word) stored[word][Lane()] = words_[word];
  }

  // A bit for each candidate of the tile that may overlap `own`. The whole warp calls it, each lane with its own box.
  [[nodiscard]] __device__ unsigned Meeting(const PackedFootprint& own) const {
    return Intersect(
        own, [&](int word, unsigned slab) { return __shfl_sync(kWholeWarp, words_[word], static_cast<int>(slab)); });
  }

  static __device__ unsigned Meeting(const Stored& stored, const PackedFootprint& own) {
    return Intersect(own, [&](int word, unsigned slab) { return stored[word][slab % kWarpSize]; });
  }

 private:
  // These leave other fields in the bits above the lowest five. A shuffle ignores those, and other users mask them.
  static __device__ unsigned Slab(unsigned cells, int axis) { return cells >> (8 * axis + 2); }
  static __device__ unsigned Group(const PackedFootprint& cells) { return cells.first >> 8 * kAxes; }

  template <class Fetch>
  static __device__ unsigned Intersect(const PackedFootprint& own, Fetch fetch) {
    unsigned meeting = fetch(2 * kAxes, Group(own));
#pragma unroll
    for (int axis = 0; axis < kAxes; ++axis) {
      meeting &= fetch(2 * axis, Slab(own.last, axis)) & fetch(2 * axis + 1, Slab(own.first, axis));
    }
    return meeting;
  }

  // Transposes a 32 x 32 matrix of bits across the warp: bit i of lane j's result is bit j of lane i's `row`. It
  // rotates each row by its lane number, moves column k by k lanes in five shuffles, and rotates the rows back.
  static __device__ unsigned Transposed(unsigned row) {
    constexpr unsigned kColumnsWithBit[] = {0xaaaaaaaa, 0xcccccccc, 0xf0f0f0f0, 0xff00ff00, 0xffff0000};
    row = __funnelshift_r(row, row, Lane());
#pragma unroll
    for (int bit = 0; 1 << bit < kWarpSize; ++bit) {
      const unsigned moved = __shfl_sync(kWholeWarp, row, Lane() - (1 << bit));
      // row = (moved & mask) | (row & ~mask), for which the compiler would spend two instructions.
      asm("lop3.b32 %0, %0, %1, %2, 0xd8;" : "+r"(row) : "r"(moved), "r"(kColumnsWithBit[bit]));
    }
    return __funnelshift_l(__brev(row), __brev(row), Lane() + 1);
  }

  unsigned words_[kWords];
};

}  // namespace aftermath::detection
