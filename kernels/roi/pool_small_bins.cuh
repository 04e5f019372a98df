// roi_pool of a few channels in bins that cannot be large: a thread goes through one bin, pixel by pixel. Most have
// only a few, so tables, or sharing a bin among threads, would cost more than they save.
#pragma once

#include "kernels/roi/access.cuh"
#include "kernels/roi/divisor.cuh"
#include "kernels/roi/pooling.h"

namespace aftermath::roi::small_bins {

inline constexpr int kThreads = 128;
inline constexpr int kPlanes = 3;  // Of a thread.

inline bool Suits(const Pooling& pooling, const CudaContext& context) {
  constexpr int kMostChannels = 8;
  constexpr int kMostBins = 1 << 15;  // For Divisor.
  // A thread waits for one pair of pixels after another, which only a full GPU can hide.
  constexpr int kThreadsEach = 2048;
  const Features& map = pooling.features;
  const Binning& binning = pooling.binning;
  const bool fills_gpu = int64_t{pooling.roi_count} * binning.bins() >= int64_t{context.multiprocessors} * kThreadsEach;
  const int64_t largest_bin = int64_t{map.height / binning.height + 1} * (map.width / binning.width + 1);
  return map.channels <= kMostChannels && binning.bins() <= kMostBins && largest_bin <= (fills_gpu ? 256 : 16);
}

// Pools one bin of the first `planes`, which are at most kAtOnce, reading kColumns of each at a time.
template <int kAtOnce, int kColumns, class T>
__device__ void PoolBin(const Pooling& pooling, const Samples& down, const Samples& across, const T* pixels, T* pooled,
                        int planes) {
  const Features& map = pooling.features;
  float largest[kAtOnce];
#pragma unroll
  for (float& value : largest) value = MaxAxis::kIdentity;
#pragma unroll 1
  for (int y = down.first; y < down.end; ++y) {
#pragma unroll 1
    for (int first = across.first; first < across.end; first += kColumns) {
#pragma unroll
      for (int i = 0; i < kColumns; ++i) {
        const T* pixel = Advance(pixels, (y * map.width + Min(first + i, across.end - 1)) * map.pixel_stride());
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

// Blocks: RoIs, by runs of their bins, by runs of channels.
template <class T>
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
  if (map.channels_last || grid.columns.reach() <= kWidestBin * binning.width) {
    return PoolBin<kPlanes, 2>(pooling, down, across, pixels, pooled, planes);
  }
#pragma unroll 1
  for (int plane = 0; plane < planes; ++plane) {
    PoolBin<1, 4>(pooling, down, across, Advance(pixels, plane * map.pixels()), Advance(pooled, plane * binning.bins()),
                  1);
  }
}

template <class T>
void Enqueue(const Pooling& pooling, const CudaContext& context) {
  const int bins = pooling.binning.bins();
  const dim3 blocks(pooling.roi_count, CeilDiv(bins, kThreads), CeilDiv(pooling.features.channels, kPlanes));
  Launch(Pool<T>, {blocks, dim3(Min(RoundUp(bins, kWarpSize), kThreads))}, context, pooling,
         Divisor(pooling.binning.width));
}

}  // namespace aftermath::roi::small_bins
