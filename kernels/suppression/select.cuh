// One block selects and sorts the best few thousand of an image's keys.
//
// It is a bucket sort over the range of scores that are present: a histogram says which bins fit, their keys are
// scattered bin by bin, and each key finds its rank among the few in its bin. Three passes over the keys, and up to
// five more where thousands tie.
#pragma once

#include <cub/block/block_scan.cuh>

#include "kernels/suppression/gpu.h"
#include "kernels/suppression/reduce.cuh"

namespace aftermath::suppression {

inline constexpr int kSelectedEach = 4;
inline constexpr int kSelected = kSelectedEach * kChunk;
inline constexpr int kBinBits = 12;
inline constexpr int kBins = 1 << kBinBits;
inline constexpr int kBinsEach = kBins / kChunk;
inline constexpr int kLargestRankedBin = 128;  // Ranking is quadratic; past this a sorting network is quicker.

// Bin 0 holds the largest keys.
struct Binning {
  Key highest;
  Key lowest;
  int shift;

  static __device__ Binning Over(Key highest, Key lowest) {
    return {highest, lowest, max(0, 64 - __clzll(static_cast<long long>(highest - lowest)) - kBinBits)};
  }

  [[nodiscard]] __device__ bool Holds(Key key) const { return key <= highest && key >= lowest; }
  [[nodiscard]] __device__ int Bin(Key key) const { return static_cast<int>((highest - key) >> shift); }

  [[nodiscard]] __device__ Binning Within(int bin) const {
    const Key top = highest - (static_cast<Key>(bin) << shift);
    return Over(top, top - Min(top - lowest, (Key{1} << shift) - 1));
  }
};

struct Cut {
  int bins;
  int keys;
  bool crowded;
};

class Selector {
 public:
  // `sorted` and `bins` are shared memory for kSelected keys and kBins counts.
  __device__ Selector(const Key* keys, int count, Key* sorted, int* bins)
      : keys_(keys), count_(count), sorted_(sorted), bins_(bins) {}

  // Sorts the largest keys below `ceiling`, of which there must be some: about `wanted`, and at least one.
  [[nodiscard]] __device__ int SelectBelow(Key ceiling, int wanted) const {
    Binning binning = Survey(ceiling);
    Cut cut;
    while ((cut = CountAndCut(binning, wanted)).keys == 0) binning = binning.Within(cut.bins);
    ForEachKey([&](Key key) {
      if (binning.Holds(key) && binning.Bin(key) < cut.bins) sorted_[atomicAdd(bins_ + binning.Bin(key), 1)] = key;
    });
    __syncthreads();
    if (cut.crowded) {
      BitonicSort(cut.keys);
    } else {
      RankWithinBins(binning, cut.keys);
    }
    return cut.keys;
  }

 private:
  template <class Visit>
  __device__ void ForEachKey(Visit visit) const {
    constexpr int kInFlight = 6;
    for (int first = static_cast<int>(threadIdx.x); first < count_; first += kInFlight * kChunk) {
      Key keys[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) keys[i] = first + i * kChunk < count_ ? keys_[first + i * kChunk] : 0;
#pragma unroll
      for (const Key key : keys) {
        if (key != 0) visit(key);  // No score has all its ordered bits zero.
      }
    }
  }

  [[nodiscard]] __device__ Binning Survey(Key ceiling) const {
    __shared__ uint2 extremes[kChunk / kWarpSize];
    unsigned highest = 0;
    unsigned inverted_lowest = 0;
    ForEachKey([&](Key key) {
      if (key >= ceiling) return;
      highest = max(highest, ScoreBits(key));
      inverted_lowest = max(inverted_lowest, ~ScoreBits(key));
    });
    const uint2 of_warp{WarpMax(highest), WarpMax(inverted_lowest)};
    if (Lane() == 0) extremes[Warp()] = of_warp;
    __syncthreads();
    return Binning::Over(Min(Key{WarpMax(extremes[Lane()].x)} << 32 | ~0U, ceiling - 1),
                         Key{~WarpMax(extremes[Lane()].y)} << 32);
  }

  // Leaves each bin's start in bins_.
  [[nodiscard]] __device__ Cut CountAndCut(const Binning& binning, int wanted) const {
    using Scan = cub::BlockScan<int, kChunk, cub::BLOCK_SCAN_WARP_SCANS>;
    __shared__ Scan::TempStorage scan_storage;
    __shared__ int2 first_left_out;
    int4& own_bins = reinterpret_cast<int4*>(bins_)[threadIdx.x];
    static_assert(kBinsEach == 4);
    own_bins = {};
    __syncthreads();
    ForEachKey([&](Key key) {
      if (binning.Holds(key)) atomicAdd(bins_ + binning.Bin(key), 1);
    });
    __syncthreads();

    const int sizes[kBinsEach] = {own_bins.x, own_bins.y, own_bins.z, own_bins.w};
    int starts[kBinsEach];
    int total;
    Scan(scan_storage).ExclusiveSum(sizes[0] + sizes[1] + sizes[2] + sizes[3], starts[0], total);
    bool crowded = false;
    if (threadIdx.x == 0 && total <= wanted) first_left_out = {kBins, total};
#pragma unroll
    for (int i = 0; i < kBinsEach; ++i) {
      if (i > 0) starts[i] = starts[i - 1] + sizes[i - 1];
      const int end = starts[i] + sizes[i];
      const int bin = static_cast<int>(threadIdx.x) * kBinsEach + i;
      // The one bin that crosses `wanted` is taken if it fits.
      if (starts[i] <= wanted && end > wanted)
        first_left_out = end <= kSelected ? int2{bin + 1, end} : int2{bin, starts[i]};
      crowded |= sizes[i] > kLargestRankedBin && starts[i] <= wanted && end <= kSelected;
    }
    own_bins = {starts[0], starts[1], starts[2], starts[3]};
    crowded = __syncthreads_or(static_cast<int>(crowded)) != 0;
    return {first_left_out.x, first_left_out.y, crowded};
  }

  // The scatter has moved each bin's start to its end.
  __device__ void RankWithinBins(const Binning& binning, int size) const {
    Key keys[kSelectedEach];
    int ranks[kSelectedEach];
#pragma unroll
    for (int i = 0; i < kSelectedEach; ++i) {
      if (i * kChunk + static_cast<int>(threadIdx.x) >= size) continue;
      keys[i] = sorted_[i * kChunk + threadIdx.x];
      const int bin = binning.Bin(keys[i]);
      const int end = bins_[bin];
      ranks[i] = bin == 0 ? 0 : bins_[bin - 1];
      for (int other = ranks[i]; other < end; ++other) ranks[i] += static_cast<int>(sorted_[other] > keys[i]);
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kSelectedEach; ++i) {
      if (i * kChunk + static_cast<int>(threadIdx.x) < size) sorted_[ranks[i]] = keys[i];
    }
    __syncthreads();
  }

  // The form of the network whose comparisons all point one way, so that the size need not be a power of two.
  __device__ void BitonicSort(int size) const {
    for (int merged = 2; merged / 2 < size; merged *= 2) {
      for (int half = merged / 2; half > 0; half /= 2) {
        for (int pair = static_cast<int>(threadIdx.x); pair < kSelected / 2; pair += kChunk) {
          const int low = 2 * pair - (pair & (half - 1));
          const int high = low ^ (half == merged / 2 ? merged - 1 : half);
          if (high >= size || sorted_[low] > sorted_[high]) continue;
          const Key larger = sorted_[high];
          sorted_[high] = sorted_[low];
          sorted_[low] = larger;
        }
        __syncthreads();
      }
    }
  }

  const Key* keys_;
  int count_;
  Key* sorted_;
  int* bins_;
};

}  // namespace aftermath::suppression
