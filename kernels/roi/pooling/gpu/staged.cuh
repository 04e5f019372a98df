// The pooling kernel for many RoIs on a small map. A block copies eight whole planes of one image to shared memory, and
// pools that image's RoIs from there, with a thread for each bin. The features are read from global memory once, and
// bank conflicts set the time.
#pragma once

#include "kernels/core/launch.cuh"
#include "kernels/primitives/divisor.cuh"
#include "kernels/roi/pooling/gpu/channel_group.cuh"
#include "kernels/roi/pooling/problem.h"

namespace aftermath::roi::staged {

inline constexpr int kThreads = 1024;

// Dynamic shared memory holds the planes, and after them the records of `rois_at_once` RoIs.
struct Layout {
  int rois_at_once;
  int record;  // The size of every record, in taps.
  Divisor by_height;
  Divisor by_width;
  Divisor by_records;
};

// A RoI of the block's image. A copy, since its sender may still change it.
struct ListedRoi {
  int index;
  float box[4];
};

// Copies the block's channels to `planes`: a float4 of the first four for every pixel, and then one of the other four.
template <class T>
__device__ void Stage(const Features& map, const T* first, int channels, float4* planes) {
#pragma unroll 2
  for (int pixel = static_cast<int>(threadIdx.x); pixel < map.pixels(); pixel += kThreads) {
    const auto at = [&](int i) {
      return Widen(first[pixel * map.pixel_stride() + Min(i, channels - 1) * map.channel_stride()]);
    };
    const float4 low = {at(0), at(1), at(2), at(3)};
    const float4 high = {at(4), at(5), at(6), at(7)};
    planes[pixel] = low;
    planes[map.pixels() + pixel] = high;
  }
}

// Each thread reads the RoI `index`. Lists those that belong to this image and round, and returns their number.
template <class Axis>
__device__ int List(const Pooling& pooling, int index, int image, ListedRoi* listed) {
  __shared__ int count;
  if (threadIdx.x == 0) count = 0;
  Roi roi{};
  const bool mine =
      index < pooling.roi_count && pooling.Read(index, roi) && roi.image == image &&
      pooling.budget.Admits(index, pooling.GridOf<Axis>(roi).samples() * pooling.features.channels, *pooling.report);
  __syncthreads();
  if (mine) listed[atomicAdd(&count, 1)] = {index, {roi.box[0], roi.box[1], roi.box[2], roi.box[3]}};
  return __syncthreads_count(mine);
}

// Writes a record for each of a RoI's bin rows, then for each of its bin columns, RoI after RoI.
template <class Axis>
__device__ void Tabulate(const Pooling& pooling, const Layout& layout, const ListedRoi* listed, int rois, Tap* tables) {
  const Binning& binning = pooling.binning;
  for (int item = static_cast<int>(threadIdx.x); item < rois * (binning.height + binning.width); item += kThreads) {
    const auto [roi, bin] = layout.by_records.Divide(item);
    const bool down = bin < binning.height;
    const float* box = listed[roi].box + (down ? 1 : 0);
    const Axis axis(box[0], box[2], down ? binning.height : binning.width,
                    down ? pooling.features.height : pooling.features.width, binning.sampling);
    axis.Record(down ? bin : bin - binning.height, tables + item * layout.record, layout.record);
  }
}

template <class Axis>
__device__ ChannelGroup<Axis> PoolBin(const Features& map, const float4* planes, const typename Axis::Taps& rows,
                                      const typename Axis::Taps& columns) {
  ChannelGroup<Axis> bin;
#pragma unroll 1
  for (int i = 0; i < rows.count; ++i) {
    const Tap row = rows[i];
    const float4* line = planes + row.pixel * map.width;
#pragma unroll 1
    for (int j = 0; j < columns.count; ++j) {
      const Tap column = columns[j];
      bin.Add(line + column.pixel, map.pixels(), row.weight * column.weight);
    }
  }
  return bin;
}

// blockIdx.x is the group of channels and blockIdx.y the image. The blocks along z take every gridDim.z-th RoI, not a
// range, because RoIs often come sorted by image.
template <class Axis, class T>
__global__ void __launch_bounds__(kThreads, 1) Pool(const Pooling pooling, const Layout layout) {
  __shared__ ListedRoi listed[kThreads];
  const Features& map = pooling.features;
  const Binning& binning = pooling.binning;
  if (pooling.budget.Idle(*pooling.report)) return;
  auto* planes = DynamicShared<float4>();
  auto* tables = reinterpret_cast<Tap*>(planes + 2 * map.pixels());
  const int channel = static_cast<int>(blockIdx.x) * kGroupChannels;
  const int image = static_cast<int>(blockIdx.y);
  Stage(map, map.values.As<T>() + map.Start(image, channel), map.channels - channel, planes);

  const int slices = static_cast<int>(gridDim.z);
  for (int first = static_cast<int>(blockIdx.z); first < pooling.roi_count; first += kThreads * slices) {
    const int count = List<Axis>(pooling, first + static_cast<int>(threadIdx.x) * slices, image, listed);
    for (int done = 0; done < count; done += layout.rois_at_once) {
      const int rois = Min(layout.rois_at_once, count - done);
      if (done > 0) __syncthreads();
      Tabulate<Axis>(pooling, layout, listed + done, rois, tables);
      __syncthreads();
      for (int item = static_cast<int>(threadIdx.x); item < rois * binning.bins(); item += kThreads) {
        const auto [line, x] = layout.by_width.Divide(item);
        const auto [roi, y] = layout.by_height.Divide(line);
        const Tap* records = tables + roi * (binning.height + binning.width) * layout.record;
        const typename Axis::Taps rows(records + y * layout.record);
        const typename Axis::Taps columns(records + (binning.height + x) * layout.record);
        T* pooled = static_cast<T*>(pooling.pooled) + pooling.PooledStart(listed[done + roi].index, channel);
        PoolBin<Axis>(map, planes, rows, columns)
            .Write(rows.count == 0 || columns.count == 0, pooled + y * binning.width + x, binning.bins(),
                   map.channels - channel);
      }
    }
  }
}

}  // namespace aftermath::roi::staged
