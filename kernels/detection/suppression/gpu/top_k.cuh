// Block-wide top-k: selects the best few thousand of an image's keys and sorts them into shared memory.
//
// Up to kMaxBucketed keys go straight into a bucket sort, which fills only the best buckets. With more, a sample gives
// a pivot, and one pass first collects the keys above it. If too many scores are alike for buckets, CUB's merge sort
// takes over.
#pragma once

#include <cub/block/block_merge_sort.cuh>

#include "kernels/detection/suppression/gpu/bucket_sort.cuh"

namespace aftermath::detection {

inline constexpr int kSelectedEach = kSelected / kChunk;
inline constexpr int kMaxBucketedEach = 2 * kSelectedEach;
inline constexpr int kMaxBucketed = kMaxBucketedEach * kChunk;

inline constexpr Key kNoCeiling = ~Key{0};

using MergeSort = cub::BlockMergeSort<Key, kChunk, kSelectedEach>;

union alignas(16) SelectedKeys {
  Key keys[kSelected];
  MergeSort::TempStorage merging;
};

inline __device__ __noinline__ void SortByMerging(SelectedKeys& selected, int size) {
  Key keys[kSelectedEach];
  Key* own = selected.keys + threadIdx.x * kSelectedEach;
#pragma unroll
  // Zero sorts after every key.
  for (int i = 0; i < kSelectedEach; ++i) keys[i] = own + i < selected.keys + size ? own[i] : 0;
  __syncthreads();
  MergeSort(selected.merging).Sort(keys, [](Key a, Key b) { return a > b; });
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kSelectedEach; ++i) own[i] = keys[i];
  __syncthreads();
}

// Sorts the largest of `size` keys into `selected`, in descending order, and returns how many. That is all of them if
// they fit in `capacity`. Otherwise it is nearly `capacity`, or 0 if the scores are too alike for buckets.
__device__ __forceinline__ int SortLargest(const Variants& variants, const Key* source, int size, int capacity,
                                           SelectedKeys& selected, int4* bucket_ends) {
  BucketSort<kMaxBucketedEach> buckets(bucket_ends, selected.keys, size);
  // `source` may be `selected`, which is about to be overwritten, so that many keys are first copied to registers.
  Key keys[kSelectedEach];
  ForEachOwn<kSelectedEach>(size, [&](int i, int place) { keys[i] = source[place]; });
  const auto own = [&](int i, int place) { return i < kSelectedEach ? keys[i] : source[place]; };
  const auto filled = buckets.Fill(own, capacity, variants.largest_bucket);
  if (filled.overfull) {
    if (size > capacity) return 0;
    SortByMerging(selected, size);
    return size;
  }

  // The keys are in bucket order here, so neighbouring lanes search the same buckets and loop for about as long.
  int ranks[kSelectedEach];
  ForEachOwn<kSelectedEach>(filled.keys, [&](int i, int place) {
    keys[i] = selected.keys[place];
    ranks[i] = buckets.Rank(keys[i]);
  });
  __syncthreads();
  ForEachOwn<kSelectedEach>(filled.keys, [&](int i, int /*place*/) { selected.keys[ranks[i]] = keys[i]; });
  __syncthreads();
  return filled.keys;
}

// Estimates the `wanted`-th largest of the keys below `ceiling`. Its rank is usually off by less than an eighth.
//
// A sample of the keys is split into 128 groups, sized so that a group has about an even chance of holding a wanted
// key. Only the groups' maxima are ranked, and the pivot is the one at the expected number of such groups.
__device__ __forceinline__ Key Pivot(const Key* keys, int count, Key ceiling, int wanted, SelectedKeys& selected) {
  constexpr int kGroups = 128;
  constexpr int kGroupLanes = kChunk / kGroups;
  __shared__ Key pivot;
  const float share = __fdividef(static_cast<float>(wanted), static_cast<float>(count));
  const float group_size = ceilf(__fdividef(0.5F, share));
  // Keys were appended in runs whose lengths are powers of two, which an odd stride samples evenly.
  const auto stride = static_cast<unsigned>(__fdividef(static_cast<float>(count), kGroups * group_size)) | 1;
  const auto pivot_rank = static_cast<int>(kGroups * (1 - __powf(1 - share, group_size)));
  const unsigned group = threadIdx.x / kGroupLanes;
  const unsigned part = threadIdx.x % kGroupLanes;
  Key largest = 0;
#pragma unroll 2
  for (unsigned i = (part * kGroups + group) * stride; i < static_cast<unsigned>(count); i += kChunk * stride) {
    if (keys[i] < ceiling) largest = Max(largest, keys[i]);
  }
#pragma unroll
  for (int step = 1; step < kGroupLanes; step *= 2) largest = Max(largest, __shfl_xor_sync(kWholeWarp, largest, step));
  if (part == 0) selected.keys[group] = largest;
  if (threadIdx.x == 0) pivot = 1;
  __syncthreads();

  int larger = 0;
#pragma unroll
  for (int other = 0; other < kGroups; other += kGroupLanes) larger += selected.keys[other + part] > largest ? 1 : 0;
#pragma unroll
  for (int step = 1; step < kGroupLanes; step *= 2) larger += __shfl_xor_sync(kWholeWarp, larger, step);
  if (part == 0 && larger == pivot_rank && largest != 0) pivot = largest;
  __syncthreads();
  return pivot;
}

// Copies the keys in [lowest, ceiling) to `selected`, as far as they fit. Returns how many such keys there are in all.
__device__ __forceinline__ int Collect(const Key* keys, int count, Key lowest, Key ceiling, SelectedKeys& selected) {
  constexpr int kInFlight = 8;
  __shared__ int found;
  if (threadIdx.x == 0) found = 0;
  __syncthreads();
  for (int first = 0; first < count; first += kInFlight * kChunk) {
    const Key* own = keys + first + threadIdx.x;
    const int left = count - first - static_cast<int>(threadIdx.x);
    Key loaded[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) loaded[i] = i * kChunk < left ? own[i * kChunk] : 0;
    unsigned passing = 0;
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) passing |= loaded[i] >= lowest && loaded[i] < ceiling ? 1U << i : 0;
    if (!__any_sync(kWholeWarp, passing != 0)) continue;

    const int through = WarpPrefixSum(__popc(passing));
    const int before_warp = Lane() == kWarpSize - 1 ? atomicAdd(&found, through) : 0;
    int place = __shfl_sync(kWholeWarp, before_warp, kWarpSize - 1) + through - __popc(passing);
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if ((passing >> i & 1) != 0 && place < kSelected) selected.keys[place++] = loaded[i];
    }
  }
  __syncthreads();
  return found;
}

// Sorts the largest of the `remaining` keys below `ceiling` into `selected`. Returns how many: about `wanted`, and at
// least one.
__device__ __forceinline__ int SelectBelow(const Variants& variants, const Key* keys, int count, Key ceiling,
                                           int remaining, int wanted, SelectedKeys& selected, int4* bucket_ends) {
  __syncthreads();
  bool collects = count > min(variants.keys_without_pivot, kMaxBucketed) || ceiling != kNoCeiling;
  for (Key lowest = 0;; collects = true) {
    const Key* source = keys;
    int found = count;
    int size = count;
    if (collects) {
      if (lowest == 0) lowest = remaining > kSelected ? Pivot(keys, count, ceiling, wanted, selected) : 1;
      source = selected.keys;
      found = Collect(keys, count, lowest, ceiling, selected);
      size = min(found, kSelected);
    }
    const int sorted =
        SortLargest(variants, source, size, size > kSelected ? wanted : kSelected, selected, bucket_ends);
    if (found > size) {
      // The pivot was too low, so `selected` holds only a sample of the keys above it. That gives a better pivot.
      lowest = selected.keys[wanted * kSelected / found];
    } else if (sorted > 0) {
      // A partial last chunk costs as much as a full one, so it is left to the next selection if one will follow.
      return variants.whole_chunks && sorted < remaining && sorted > kChunk && wanted == kMaxWanted
                 ? sorted / kChunk * kChunk
                 : sorted;
    }
  }
}

}  // namespace aftermath::detection
