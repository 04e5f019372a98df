// Ruling out, with a few instructions, most pairs of boxes that cannot suppress each other.
#pragma once

#include "kernels/detection/suppression/gpu/chunk.cuh"
#include "kernels/detection/suppression/gpu/scratch.h"
#include "kernels/primitives/reduce.cuh"

namespace aftermath::detection {

inline constexpr int kCells = 128;
inline constexpr unsigned kTopBits = 0x80808080;
inline constexpr PackedFootprint kMeetsNothing{~kTopBits, kTopBits};  // In no group.

// False only if neither box can suppress the other. A byte's top bit survives a subtraction unless it borrows.
__device__ __forceinline__ bool Meet(const PackedFootprint& a, const PackedFootprint& b) {
  return (~((a.last - b.first) & (b.last - a.first)) & kTopBits) == 0;
}

// A float's bits rise with its logarithm.
__device__ __forceinline__ int EighthOctaves(float area) { return BitCast<int>(fabsf(area)) >> 20; }

// For a whole warp, whose lanes take a sample of the boxes.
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

// For a whole block, which sees `frame` after its next barrier.
template <class Box>
__device__ void FitQuantizer(const Box* boxes, int count, Quantizer& quantizer) {
  if (OwnTile() == 0) {
    const Quantizer fitted = QuantizerFor(boxes, count);
    if (Lane() == 0) quantizer = fitted;
  }
}

__device__ __forceinline__ PackedFootprint Quantize(const Quantizer& quantizer, const Footprint& footprint, int group) {
  const auto along = [](Quantizer::Axis axis, float place) {
    // Adding 2^23 rounds to a whole number, and leaves it in the lowest byte.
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

// Meet() between one candidate and a whole tile, at a quarter of the resolution.
//
// For each axis and each slab of four cells, one word has the tile's candidates that start no later than that slab, and
// another those that end no earlier. So six words, and one for the group, test 32 pairs. Each lane of a warp holds the
// words of the slab with its number.
class BitmapIndex {
 public:
  static constexpr int kAxes = 3;
  static constexpr int kWords = 2 * kAxes + 1;

  using Stored = unsigned[kWords][kWarpSize];

  // Each lane gives one of the tile's candidates.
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

  // For the whole warp.
  [[nodiscard]] __device__ unsigned Meeting(const PackedFootprint& own) const {
    return Intersect(
        own, [&](int word, unsigned slab) { return __shfl_sync(kWholeWarp, words_[word], static_cast<int>(slab)); });
  }

  static __device__ unsigned Meeting(const Stored& stored, const PackedFootprint& own) {
    return Intersect(own, [&](int word, unsigned slab) { return stored[word][slab % kWarpSize]; });
  }

 private:
  // Only the five lowest bits of these count, and a shuffle reads no others.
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

  // Bit i of lane j's result is bit j of lane i's `row`. It skews the rows, rotates column k by k lanes, and unskews.
  static __device__ unsigned Transposed(unsigned row) {
    constexpr unsigned kColumnsWithBit[] = {0xaaaaaaaa, 0xcccccccc, 0xf0f0f0f0, 0xff00ff00, 0xffff0000};
    row = __funnelshift_r(row, row, Lane());
#pragma unroll
    for (int bit = 0; 1 << bit < kWarpSize; ++bit) {
      const unsigned moved = __shfl_sync(kWholeWarp, row, Lane() - (1 << bit));
      // Takes `moved` under the mask and `row` elsewhere, for which the compiler would spend two instructions.
      asm("lop3.b32 %0, %0, %1, %2, 0xd8;" : "+r"(row) : "r"(moved), "r"(kColumnsWithBit[bit]));
    }
    return __funnelshift_l(__brev(row), __brev(row), Lane() + 1);
  }

  unsigned words_[kWords];
};

}  // namespace aftermath::detection
