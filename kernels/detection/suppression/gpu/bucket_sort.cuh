// A block-wide bucket sort of keys, largest first. The range of the scores is cut into about four buckets for each
// thread, a counting sort moves the keys to their buckets, and a key's rank is its bucket's start plus the number of
// larger keys in that bucket.
#pragma once

#include <climits>

#include "kernels/detection/suppression/gpu/scratch.h"
#include "kernels/primitives/bits.h"
#include "kernels/primitives/prefix_sum.cuh"
#include "kernels/primitives/reduce.cuh"

namespace aftermath::detection {

// A block-stride loop, unrolled kEach times. It calls visit(i, place) with place = i * kChunk + threadIdx.x < size.
template <int kEach, class Visit>
__device__ __forceinline__ void ForEachOwn(int size, Visit visit) {
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    const int place = i * kChunk + static_cast<int>(threadIdx.x);
    if (place >= size) break;
    visit(i, place);
  }
}

// Each thread has up to kEach keys, as in ForEachOwn(). Warps that have none may have exited.
template <int kEach>
class BucketSort {
 public:
  struct Filled {
    int keys;
    bool overfull;
  };

  // Both arrays are shared memory. `ends` needs one int4, which is four buckets, for each thread that has a key.
  __device__ BucketSort(int4* ends, Key* keys, int size) : ends_(ends), keys_(keys), size_(size) {}

  // Moves keys into their buckets, best buckets first, for as many whole buckets as fit in `capacity` keys. own(i,
  // place) gives this thread's keys. Returns how many were moved, and whether a bucket has more than `largest_bucket`.
  template <class Own>
  __device__ Filled Fill(Own own, int capacity, int largest_bucket) {
    __shared__ int2 cut;  // x is the first bucket that does not fit, and y the number of keys before it.
    const int bits = min(HighestBit(size_), HighestBit(kChunk)) + 2;
    const bool has_buckets = 4 * threadIdx.x >> bits == 0;
    if (has_buckets) ends_[threadIdx.x] = {};
    FindScoreRange(own, bits);

    ForEachOwn<kEach>(size_, [&](int i, int place) { atomicAdd(End(BucketOf(own(i, place))), 1); });
    __syncthreads();
    const int4 counts = has_buckets ? ends_[threadIdx.x] : int4{};
    const int end = BlockPrefixSum(counts.x + counts.y + counts.z + counts.w).through;
    // `ends_` starts at the buckets' starts, and reaches their ends as the keys are added.
    const int4 starts{end - counts.w - counts.z - counts.y - counts.x, end - counts.w - counts.z - counts.y,
                      end - counts.w - counts.z, end - counts.w};
    if (has_buckets) ends_[threadIdx.x] = starts;
    if (starts.x <= capacity && capacity < end) {
      const int fitting =
          (starts.y <= capacity ? 1 : 0) + (starts.z <= capacity ? 1 : 0) + (starts.w <= capacity ? 1 : 0);
      const int bucket = 4 * static_cast<int>(threadIdx.x) + fitting;
      cut = {bucket, *End(bucket)};
    }
    const bool overfull =
        AnyThread(starts.x <= capacity && max(max(counts.x, counts.y), max(counts.z, counts.w)) > largest_bucket);
    const int2 filled = size_ > capacity ? cut : int2{INT_MAX, size_};
    ForEachOwn<kEach>(size_, [&](int i, int place) {
      if (const int bucket = BucketOf(own(i, place)); bucket < filled.x)
        keys_[atomicAdd(End(bucket), 1)] = own(i, place);
    });
    __syncthreads();
    return {filled.y, overfull};
  }

  // The number of keys larger than `key`, which Fill() must have moved. It reads the key's whole bucket.
  [[nodiscard]] __device__ int Rank(Key key) const {
    const int* end = End(BucketOf(key));
    const int first = end == &ends_->x ? 0 : end[-1];
    int rank = first;
#pragma unroll 2
    for (int other = first; other < *end; ++other) rank += keys_[other] > key ? 1 : 0;
    return rank;
  }

 private:
  template <class Own>
  __device__ void FindScoreRange(Own own, int bits) {
    // For each warp: the highest score's bits, and the lowest score's inverted.
    __shared__ uint2 extremes[kChunk / kWarpSize];
    uint2 seen{};
    ForEachOwn<kEach>(size_, [&](int i, int place) {
      seen = {max(seen.x, ScoreBits(own(i, place))), max(seen.y, ~ScoreBits(own(i, place)))};
    });
    seen = {WarpMax(seen.x), WarpMax(seen.y)};
    if (Lane() == 0) extremes[Warp()] = seen;
    __syncthreads();
    seen = Lane() * kWarpSize < size_ ? extremes[Lane()] : uint2{};
    highest_ = WarpMax(seen.x);
    shift_ = max(0, HighestBit((highest_ - ~WarpMax(seen.y)) | 1) + 1 - bits);
  }

  [[nodiscard]] __device__ int BucketOf(Key key) const {
    return static_cast<int>((highest_ - ScoreBits(key)) >> shift_);
  }
  [[nodiscard]] __device__ int* End(int bucket) const { return &ends_->x + bucket; }

  int4* ends_;
  Key* keys_;
  int size_;
  unsigned highest_ = 0;
  int shift_ = 0;
};

}  // namespace aftermath::detection
