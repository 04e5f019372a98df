// roi_pool of a few channels in bins that cannot be large: a thread goes through one bin, patch by patch. Most have
// only a few pixels, so tables, or sharing a bin among threads, would cost more than they save.
#pragma once

#include "kernels/roi/access.cuh"
#include "kernels/roi/divisor.cuh"
#include "kernels/roi/pooling.h"

namespace aftermath::roi::small_bins {

inline constexpr int kThreads = 128;
inline constexpr int kSharingPlanes = 3;

// How many planes a thread should take, or 0 if another kernel is quicker. A thread waits for one patch of pixels after
// another. A full GPU hides that, and planes then share the work on the RoI; on one with room, each plane gets a
// thread.
inline int PlanesEach(const Pooling& pooling, const CudaContext& context) {
  constexpr int kMostChannels = 8;
  constexpr int kMostBins = 1 << 15;  // For Divisor.
  constexpr int kLargestBin = 256;
  constexpr int kTinyBin = 16;
  const Features& map = pooling.features;
  const Binning& binning = pooling.binning;
  const int64_t largest_bin = int64_t{map.height / binning.height + 1} * (map.width / binning.width + 1);
  if (map.channels > kMostChannels || binning.bins() > kMostBins || largest_bin > kLargestBin) return 0;
  const int64_t resident_threads = int64_t{context.multiprocessors} * 2048;
  const int64_t bins = int64_t{pooling.roi_count} * binning.bins();
  if (largest_bin <= kTinyBin || bins >= resident_threads) return kSharingPlanes;
  return bins * map.channels <= resident_threads ? 1 : 0;
}

// Pools one bin of the first `planes`, which are at most kAtOnce, reading two rows by kColumns of each at a time.
template <int kAtOnce, int kColumns, class T>
__device__ void PoolBin(const Pooling& pooling, const Samples& down, const Samples& across, const T* pixels, T* pooled,
                        int planes) {
  constexpr int kRows = 2;
  const Features& map = pooling.features;
  float largest[kAtOnce];
#pragma unroll
  for (float& value : largest) value = MaxAxis::kIdentity;
#pragma unroll 1
  for (int top = down.first; top < down.end; top += kRows) {
#pragma unroll 1
    for (int first = across.first; first < across.end; first += kColumns) {
#pragma unroll
      for (int i = 0; i < kRows * kColumns; ++i) {
        const int y = Min(top + i / kColumns, down.end - 1);
        const int x = Min(first + i % kColumns, across.end - 1);
        const T* pixel = Advance(pixels, (y * map.width + x) * map.pixel_stride());
#pragma unroll
        for (int plane = 0; plane < kAtOnce; ++plane) {
          const float value = Widen(*Advance(pixel, Min(plane, planes - 1) * map.channel_stride()));
          largest[plane] = MaxAxis::Reduce(largest[plane], value, 1);
        }
      }
    }
  }
  const bool empty = down.first >= down.end || across.first >= across.end;
#pragma unroll
  for (int plane = 0; plane < kAtOnce; ++plane) {
    if (plane < planes) {
      *Advance(pooled, plane * pooling.binning.bins()) = Narrow<T>(MaxAxis::Finish(largest[plane], empty));
    }
  }
}

// Blocks: RoIs, by runs of their bins, by runs of kPlanes channels.
template <class T, int kPlanes>
__global__ void __launch_bounds__(kThreads) Pool(const Pooling pooling, const Divisor by_width) {
  const Features& map = pooling.features;
  const Binning& binning = pooling.binning;
  const auto bin = static_cast<int>(blockIdx.y * kThreads + threadIdx.x);
  Roi roi{};
  if (bin >= binning.bins() || !pooling.Read(blockIdx.x, roi)) return;
  const auto grid = pooling.GridOf<MaxAxis>(roi);
  const auto [row, column] = by_width.Divide(bin);
  const Samples down = grid.rows.SamplesOf(row);
  const Samples across = grid.columns.SamplesOf(column);
  if (!pooling.budget.Admits(blockIdx.x, grid.samples() * map.channels, *pooling.report)) return;

  const int channel = static_cast<int>(blockIdx.z) * kPlanes;
  const int planes = Min(map.channels - channel, kPlanes);
  const T* pixels = map.values.As<T>() + map.Start(roi.image, channel);
  T* pooled = static_cast<T*>(pooling.pooled) + pooling.PooledStart(blockIdx.x, channel) + bin;
  // Of wider bins, the L1 cache holds the rows of only one plane.
  constexpr int kWidestBin = 8;
  if (kPlanes > 1 && (map.channels_last || grid.columns.reach() <= kWidestBin * binning.width)) {
    return PoolBin<kPlanes, 2>(pooling, down, across, pixels, pooled, planes);
  }
#pragma unroll 1
  for (int plane = 0; plane < planes; ++plane) {
    PoolBin<1, 4>(pooling, down, across, Advance(pixels, plane * map.pixels()), Advance(pooled, plane * binning.bins()),
                  1);
  }
}

// False if the request does not suit the kernel.
template <class T>
bool TryToEnqueue(const Pooling& pooling, const CudaContext& context) {
  const int planes = PlanesEach(pooling, context);
  if (planes == 0) return false;
  const int bins = pooling.binning.bins();
  const dim3 blocks(pooling.roi_count, CeilDiv(bins, kThreads), CeilDiv(pooling.features.channels, planes));
  Launch(planes == 1 ? Pool<T, 1> : Pool<T, kSharingPlanes>, {blocks, dim3(Min(RoundUp(bins, kWarpSize), kThreads))},
         context, pooling, Divisor(pooling.binning.width));
  return true;
}

}  // namespace aftermath::roi::small_bins
