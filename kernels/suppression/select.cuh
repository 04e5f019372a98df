// One block selects and sorts the best few thousand of an image's keys.
//
// A sorted sample gives a pivot, and one pass over the keys collects those above it. They are bucket-sorted over the
// range of their scores, or merge-sorted where too many scores are alike for that.
#pragma once

#include <cub/block/block_merge_sort.cuh>

#include "kernels/core/bits.h"
#include "kernels/core/prefix_sum.cuh"
#include "kernels/core/reduce.cuh"
#include "kernels/suppression/gpu.h"

namespace aftermath::suppression {

inline constexpr int kSelectedEach = kSelected / kChunk;

inline constexpr Key kNoCeiling = ~Key{0};

using MergeSort = cub::BlockMergeSort<Key, kChunk, kSelectedEach>;

union alignas(16) SelectedKeys {
  Key keys[kSelected];
  MergeSort::TempStorage merging;
};

// Four for each thread; a sort of few keys uses only the first.
using Bins = int4[kChunk];

inline __device__ __noinline__ void SortByMerging(SelectedKeys& selected, int size) {
  Key keys[kSelectedEach];
  Key* own = selected.keys + threadIdx.x * kSelectedEach;
#pragma unroll
  for (int i = 0; i < kSelectedEach; ++i) keys[i] = own + i < selected.keys + size ? own[i] : 0;  // Below any key.
  __syncthreads();
  MergeSort(selected.merging).Sort(keys, [](Key a, Key b) { return a > b; });
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kSelectedEach; ++i) own[i] = keys[i];
  __syncthreads();
}

// Sorts SelectedKeys in descending order. Warps with no key and no bin only keep step.
class KeySorter {
 public:
  __device__ KeySorter(SelectedKeys& selected, Bins& bins, int size) : selected_(selected), bins_(bins), size_(size) {}

  __device__ void Sort() {
    ForEachOwn([&](int i, int place) { keys_[i] = selected_.keys[place]; });
    const int bin_bits = min(HighestBit(size_) + 2, HighestBit(4 * kChunk));
    const bool owns_bins = 4 * threadIdx.x >> bin_bits == 0;
    if (owns_bins) bins_[threadIdx.x] = {};
    Survey(bin_bits);

    int ranks[kSelectedEach];
    ForEachOwn([&](int i, int /*place*/) { ranks[i] = atomicAdd(Bin(keys_[i]), 1); });
    __syncthreads();
    if (!CountsToEnds(owns_bins)) return SortByMerging(selected_, size_);
    ForEachOwn([&](int i, int /*place*/) { selected_.keys[*Bin(keys_[i]) - 1 - ranks[i]] = keys_[i]; });
    __syncthreads();

    // Neighbouring lanes now take keys of the same bins, and so loop about as long.
    ForEachOwn([&](int i, int place) {
      keys_[i] = selected_.keys[place];
      ranks[i] = Rank(keys_[i]);
    });
    __syncthreads();
    ForEachOwn([&](int i, int /*place*/) { selected_.keys[ranks[i]] = keys_[i]; });
    __syncthreads();
  }

 private:
  // Ranking within a bin is quadratic.
  static constexpr int kLargestBin = 96;

  template <class Visit>
  __device__ void ForEachOwn(Visit visit) const {
#pragma unroll
    for (int i = 0; i < kSelectedEach; ++i) {
      const int place = i * kChunk + static_cast<int>(threadIdx.x);
      if (place >= size_) break;
      visit(i, place);
    }
  }

  __device__ void Survey(int bin_bits) {
    __shared__ uint2 extremes[kChunk / kWarpSize];
    uint2 own{};
    ForEachOwn(
        [&](int i, int /*place*/) { own = {max(own.x, ScoreBits(keys_[i])), max(own.y, ~ScoreBits(keys_[i]))}; });
    own = {WarpMax(own.x), WarpMax(own.y)};
    if (Lane() == 0) extremes[Warp()] = own;
    __syncthreads();
    highest_ = WarpMax(extremes[Lane()].x);
    shift_ = max(0, HighestBit((highest_ - ~WarpMax(extremes[Lane()].y)) | 1) + 1 - bin_bits);
  }

  [[nodiscard]] __device__ int* Bin(Key key) const { return &bins_[0].x + ((highest_ - ScoreBits(key)) >> shift_); }

  // False if a bin is too large.
  [[nodiscard]] __device__ bool CountsToEnds(bool owns_bins) const {
    const int4 own = owns_bins ? bins_[threadIdx.x] : int4{};
    const int end = BlockPrefixSum(own.x + own.y + own.z + own.w).through;
    if (owns_bins) bins_[threadIdx.x] = {end - own.w - own.z - own.y, end - own.w - own.z, end - own.w, end};
    return !AnyThread(max(max(own.x, own.y), max(own.z, own.w)) > kLargestBin);
  }

  [[nodiscard]] __device__ int Rank(Key key) const {
    const int* bin = Bin(key);
    const int first = bin == &bins_[0].x ? 0 : bin[-1];
    int rank = first;
#pragma unroll 2
    for (int other = first; other < *bin; ++other) rank += selected_.keys[other] > key ? 1 : 0;
    return rank;
  }

  SelectedKeys& selected_;
  Bins& bins_;
  int size_;
  Key keys_[kSelectedEach];
  unsigned highest_;
  int shift_;
};

// Copies as many as fit of every stride-th key from `lowest` up to, but without, `ceiling`. Returns how many there are.
__device__ __forceinline__ int Collect(const Key* keys, int count, int stride, Key lowest, Key ceiling,
                                       SelectedKeys& selected) {
  constexpr int kInFlight = 8;
  __shared__ int found;
  __syncthreads();
  if (count <= kSelected && ceiling == kNoCeiling) {
#pragma unroll
    for (int i = 0, place = static_cast<int>(threadIdx.x); i < kSelectedEach; ++i, place += kChunk) {
      if (place < count) selected.keys[place] = keys[place];
    }
    return count;  // Sorting starts with each thread reading what it has just written.
  }
  if (threadIdx.x == 0) found = 0;
  __syncthreads();
  const unsigned step = kChunk * stride;
  for (unsigned first = threadIdx.x * stride; first < static_cast<unsigned>(count); first += kInFlight * step) {
    Key loaded[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i)
      loaded[i] = first + i * step < static_cast<unsigned>(count) ? keys[first + i * step] : 0;
#pragma unroll
    for (const Key key : loaded) {
      if (key < lowest || key >= ceiling) continue;
      const int place = atomicAdd(&found, 1);
      if (place < kSelected) selected.keys[place] = key;
    }
  }
  __syncthreads();
  return found;
}

// Sorts the largest of the `remaining` keys below `ceiling` into `selected`: about `wanted`, and at least one.
__device__ __forceinline__ int SelectBelow(const Key* keys, int count, Key ceiling, int remaining, int wanted,
                                           SelectedKeys& selected, Bins& bins) {
  // The pivot is the sample's key of about this rank, so what it selects is right to about a fifth.
  constexpr int kPivotRank = 24;
  // An odd stride does not fall into step with how the keys were gathered.
  int stride = 1;
  if (remaining > kSelected) stride = max(wanted / kPivotRank, CeilDiv(remaining, kSelected)) | 1;
  for (Key lowest = 1;; stride = 1) {
    const int found = Collect(keys, count, stride, lowest, ceiling, selected);
    const int size = min(found, kSelected);
    if (size > 0) KeySorter(selected, bins, size).Sort();
    if (stride == 1 && found == size) {
      // A ragged last chunk would cost as much as a whole one, so it waits for the next selection if one is sure to
      // come.
      return size < remaining && size > kChunk && wanted == kMostWanted ? size / kChunk * kChunk : size;
    }
    // What is sorted is a sample: by design, or because the last pivot was too low.
    if (size > 0) lowest = selected.keys[min(size - 1, wanted * size / (stride == 1 ? found : remaining))];
  }
}

}  // namespace aftermath::suppression
