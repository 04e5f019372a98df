// The main pooling kernel. A block takes one RoI through a few groups of channels, in two passes. The first reduces
// each bin row's pixel rows to one line in shared memory, with neighbouring threads on neighbouring addresses. The
// second reduces each bin's columns of that line, with neighbouring threads on neighbouring outputs.
//
// Requests to the L2 cache set the time. blockIdx.x is the RoI, so all RoIs of some channels run before the next
// channels, and what one RoI fetches is still cached for those that overlap it. blockIdx.y chooses the channels, and
// blockIdx.z the bin rows.
#pragma once

#include "kernels/roi/pooling/gpu/channel_group.cuh"
#include "kernels/roi/pooling/gpu/separable_tables.cuh"

namespace aftermath::roi::separable {

inline constexpr int kThreads = 128;
inline constexpr int kResidentBlocks = 8;
// A thread has the loads of this many rows in flight, for a whole group of channels. Most bins have three rows.
inline constexpr int kRowsAtOnce = 3;

// Loads a group of channels of one pixel. With `kWhole` all eight exist, and in a channels-last map they are aligned.
template <class T, bool kChannelsLast, bool kWhole>
__device__ __forceinline__ void LoadGroup(const T* pixel, int stride, int channels, float (&values)[kGroupChannels]) {
  if constexpr (kChannelsLast && kWhole) {
    struct alignas(16) Packed {
      T at[kGroupChannels];
    };
    const Packed group = *reinterpret_cast<const Packed*>(pixel);
#pragma unroll
    for (int i = 0; i < kGroupChannels; ++i) values[i] = Widen(group.at[i]);
  } else {
#pragma unroll
    for (int i = 0; i < kGroupChannels; ++i, pixel = kChannelsLast ? pixel + 1 : Advance(pixel, stride)) {
      values[i] = kWhole || i < channels ? LoadPixel(pixel) : 0;
    }
  }
}

// Reduces one column of one bin row; `offset` is where the column starts in `pixels`.
template <class Axis, class T, bool kChannelsLast, bool kWhole>
__device__ __forceinline__ void ReduceRows(const Features& map, const T* pixels, int offset, int channels,
                                           const typename Axis::Taps& rows, float4* cell, int cells) {
  const int row_stride = kChannelsLast ? map.width * map.channels : map.width;
  ChannelGroup<Axis> reduced;
#pragma unroll 1
  for (int first = 0; first < rows.count; first += kRowsAtOnce) {
    float values[kRowsAtOnce][kGroupChannels];
    float weights[kRowsAtOnce];
#pragma unroll
    for (int i = 0; i < kRowsAtOnce; ++i) {
      if (i > 0 && first + i >= rows.count) continue;
      const Tap row = rows[first + i];
      weights[i] = row.weight;
      LoadGroup<T, kChannelsLast, kWhole>(Advance(pixels, offset + row.pixel * row_stride), map.pixels(), channels,
                                          values[i]);
    }
#pragma unroll
    for (int i = 0; i < kRowsAtOnce; ++i) {
      if (i == 0 || first + i < rows.count) reduced.Add(values[i], weights[i]);
    }
  }
  reduced.Keep(cell, cells);
}

// A block's part of a RoI. A line is one bin row of one group of channels.
template <class Axis, class T, bool kChannelsLast>
class Lines {
 public:
  __device__ Lines(const Pooling& pooling, const Layout& layout, const Window& window, int first_channel, int first_row)
      : map_(pooling.features),
        binning_(pooling.binning),
        layout_(layout),
        window_(window),
        shared_(layout),
        channels_(Min(layout.groups * kGroupChannels, map_.channels - first_channel)),
        by_inner_(kChannelsLast ? Divisor(CeilDiv(channels_, kGroupChannels)) : layout.by_rows),
        pixels_(map_.values.As<T>() + map_.Start(window.image, first_channel)),
        pooled_(static_cast<T*>(pooling.pooled) + pooling.PooledStart(blockIdx.x, first_channel) +
                first_row * binning_.width) {}

  [[nodiscard]] __device__ int count() const { return CeilDiv(channels_, kGroupChannels) * layout_.rows; }

  // The first pass: fills `lines` lines of shared memory, from number `first` on.
  __device__ void PoolRows(int first, int lines) const {
    const bool whole = (kChannelsLast ? map_.channels : channels_) % kGroupChannels == 0;
    const Divisor by_minor = kChannelsLast ? Divisor(lines) : window_.by_pitch;
    for (int item = static_cast<int>(threadIdx.x); item < lines * window_.width; item += kThreads) {
      const auto [major, minor] = by_minor.Divide(item);
      const int line = kChannelsLast ? minor : major;
      const int x = kChannelsLast ? major : minor;
      const auto [channel, y] = Locate(first + line);
      const int column = Axis::kWeighted && window_.gathers ? shared_.gathered[window_.left + x] : window_.left + x;
      const int offset = kChannelsLast ? column * map_.channels + channel : channel * map_.pixels() + column;
      float4* cell = shared_.cells + line * window_.pitch + x;
      if (whole) {
        ReduceRows<Axis, T, kChannelsLast, true>(map_, pixels_, offset, kGroupChannels, TapsOf(y), cell, layout_.cells);
      } else {
        ReduceRows<Axis, T, kChannelsLast, false>(map_, pixels_, offset, channels_ - channel, TapsOf(y), cell,
                                                  layout_.cells);
      }
    }
  }

  // The second pass: pools the bins of those lines, and writes them.
  __device__ void PoolColumns(int first, int lines) const {
    for (int item = static_cast<int>(threadIdx.x); item < lines * binning_.width; item += kThreads) {
      const auto [line, x] = layout_.by_width.Divide(item);
      const auto [channel, y] = Locate(first + line);
      const typename Axis::Taps columns(shared_.columns + x * window_.columns.record_size);
      const float4* cells = shared_.cells + (line * window_.pitch - window_.left);
      ChannelGroup<Axis> bin;
#pragma unroll 1
      for (int i = 0; i < columns.count; ++i) {
        const Tap column = columns[i];
        bin.Add(cells + column.pixel, layout_.cells, column.weight);
      }
      bin.Write(TapsOf(y).count == 0 || columns.count == 0,
                Advance(pooled_, channel * binning_.bins() + y * binning_.width + x), binning_.bins(),
                channels_ - channel);
    }
  }

 private:
  // Returns a line's first channel and its bin row. Lines are ordered so that neighbours read neighbouring addresses.
  [[nodiscard]] __device__ int2 Locate(int line) const {
    const auto [outer, inner] = by_inner_.Divide(line);
    return kChannelsLast ? int2{inner * kGroupChannels, outer} : int2{outer * kGroupChannels, inner};
  }

  [[nodiscard]] __device__ auto TapsOf(int y) const {
    return typename Axis::Taps(shared_.rows + y * window_.rows.record_size);
  }

  const Features& map_;
  const Binning& binning_;
  const Layout& layout_;
  const Window window_;
  const Shared shared_;
  const int channels_;
  const Divisor by_inner_;
  const T* pixels_;
  T* pooled_;
};

// The block's first bin row. Every block has Layout::rows of them, so a RoI's last block may overlap the one before.
__device__ __forceinline__ int FirstRow(const Pooling& pooling, const Layout& layout) {
  return Min(static_cast<int>(blockIdx.z) * layout.rows, pooling.binning.height - layout.rows);
}

// Makes the block's tables, or fetches prepared ones. Returns false if it has nothing to do in this round.
template <class Axis>
__device__ __forceinline__ bool Begin(const Pooling& pooling, const Layout& layout) {
  AwaitPreviousKernel();
  if (pooling.budget.round > 0 && __syncthreads_or(pooling.budget.Skips(blockIdx.x, *pooling.report))) return false;
  const int thread = static_cast<int>(threadIdx.x);
  if (layout.prepared == nullptr) {
    if (thread < kTabulatingThreads) Tabulate<Axis>(pooling, layout, FirstRow(pooling, layout));
  } else if (thread < layout.table_units()) {
    DynamicShared<uint4>()[thread] = layout.prepared[int64_t{blockIdx.x} * layout.table_units() + thread];
  }
  __syncthreads();
  const Window& window = *Shared(layout).window;
  if (window.rows.record_size == 0 || window.columns.record_size == 0) return false;
  const double samples = window.rows.samples * window.columns.samples * pooling.features.channels;
  return pooling.budget.Admits(blockIdx.x, samples, *pooling.report);
}

template <class Axis, class T, bool kChannelsLast>
__global__ void __launch_bounds__(kThreads, kResidentBlocks) Pool(const Pooling pooling, const Layout layout) {
  if (!Begin<Axis>(pooling, layout)) return;
  const Window& window = *Shared(layout).window;
  const Lines<Axis, T, kChannelsLast> lines(pooling, layout, window,
                                            static_cast<int>(blockIdx.y) * layout.groups * kGroupChannels,
                                            FirstRow(pooling, layout));
  for (int first = 0; first < lines.count(); first += window.lines_at_once) {
    const int count = Min(window.lines_at_once, lines.count() - first);
    if (first > 0) __syncthreads();
    lines.PoolRows(first, count);
    __syncthreads();
    lines.PoolColumns(first, count);
  }
}

}  // namespace aftermath::roi::separable
