// The usual pooling kernel. A block takes one RoI through a few channels, in two passes, since pooling is separable.
// The first reduces each bin row's pixel rows to one line in shared memory, with neighbouring threads on neighbouring
// addresses; the second reduces each bin's columns of that line, with neighbouring threads on neighbouring outputs.
//
// RoIs overlap, so the requests to the L2 cache set the time. Blocks run through all RoIs before the next channels, so
// that what one fetches is still there for the others.
#pragma once

#include <cuda_runtime.h>

#include <type_traits>

#include "kernels/core/launch.cuh"
#include "kernels/roi/divisor.cuh"
#include "kernels/roi/pooling.h"
#include "kernels/roi/quartet.cuh"

namespace aftermath::roi::windows {

inline constexpr int kThreads = 128;
// A thread takes this many channels, which share their addresses and weights.
inline constexpr int kGroup = 8;
// With its group, what a thread has in flight. Most bins have three rows.
inline constexpr int kRowsAtOnce = 3;

// The shape of a block's work and of its shared memory.
struct Layout {
  int groups;     // Of channels, in a block.
  int cells;      // The lines' columns that shared memory holds at once.
  int row_table;  // Taps.
  int column_table;
  Divisor by_height;
  Divisor by_width;

  [[nodiscard]] size_t shared_bytes() const {
    return cells * kGroup * sizeof(float) + (row_table + column_table) * sizeof(Tap);
  }

  template <class Axis>
  [[nodiscard]] __device__ bool HoldsRows(const Axis& rows) const {
    return rows.record_size() <= by_height.Divide(row_table).quotient;
  }

  template <class Axis>
  [[nodiscard]] __device__ bool HoldsColumns(const Axis& columns) const {
    return columns.reach() < cells && columns.record_size() <= by_width.Divide(column_table).quotient;
  }
};

struct AxisSummary {
  double samples;
  int record_size;  // 0 if the RoI is wrong or does not fit.
};

// What the block knows of its RoI, beside the tables.
struct alignas(16) Window {
  AxisSummary rows;
  AxisSummary columns;
  int image;
  int left;
  int width;
  int pitch;  // From one line to the next.
  int lines_at_once;
  Divisor by_pitch;
};

// The first warp tabulates the rows; the second the columns, and describes the window.
template <class Axis, bool kChannelsLast>
__device__ void Tabulate(const Pooling& pooling, const Layout& layout, Tap* tables, Window& window) {
  const bool across = Warp() == 1;
  Roi roi{};
  const bool valid = pooling.Read(blockIdx.x, roi);
  const int bins = across ? pooling.binning.width : pooling.binning.height;
  const Axis axis(across ? roi.box[0] : roi.box[1], across ? roi.box[2] : roi.box[3], bins,
                  across ? pooling.features.width : pooling.features.height, pooling.binning.sampling);
  const bool taken = valid && (across ? layout.HoldsColumns(axis) : layout.HoldsRows(axis));
  AxisSummary& summary = across ? window.columns : window.rows;
  if (Lane() == 0) summary = AxisSummary{axis.samples(), taken ? axis.record_size() : 0};
  if (!taken) return pooling.report->Continue(0);

  int left = Features::kMaxSide;
  int right = 0;
#pragma unroll 1
  for (int bin = Lane(); bin < bins; bin += kWarpSize) {
    Tap* record = tables + (across ? layout.row_table : 0) + bin * axis.record_size();
    axis.Record(bin, record, axis.record_size());
    const typename Axis::Taps taps(record);
    if (taps.count == 0) continue;
    left = Min(left, taps[0].pixel);
    right = Max(right, taps[taps.count - 1].pixel + 1);
  }
  if (!across) return;
  left = WarpMin(left);
  right = -WarpMin(-right);
  if (Lane() != 0) return;
  window.image = roi.image;
  window.left = left < right ? left : 0;
  window.width = Max(right - left, 1);
  window.pitch = window.width | (kChannelsLast ? 1 : 0);  // Threads on neighbouring lines then use different banks.
  window.by_pitch = Divisor(window.pitch);
  window.lines_at_once = window.by_pitch.Divide(layout.cells).quotient;
}

// Fetching the whole cache line spares the RoIs beside this one a wait for memory.
template <class T>
__device__ __forceinline__ float LoadPixel(const T* address) {
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<T, float>) {
    float value;
    asm("ld.global.nc.L2::128B.f32 %0, [%1];" : "=f"(value) : "l"(address));
    return value;
  }
#endif
  return Widen(*address);
}

// Loads a pixel's group of channels. Only a `kWhole` group is sure to have them all, and to be aligned.
template <class T, bool kChannelsLast, bool kWhole>
__device__ __forceinline__ void LoadGroup(const T* pixel, int stride, int channels, float (&values)[kGroup]) {
  if constexpr (kChannelsLast && kWhole) {
    struct alignas(16) Group {
      T at[kGroup];
    };
    const Group group = *reinterpret_cast<const Group*>(pixel);
#pragma unroll
    for (int i = 0; i < kGroup; ++i) values[i] = Widen(group.at[i]);
  } else {
#pragma unroll
    for (int i = 0; i < kGroup; ++i) values[i] = kWhole || i < channels ? LoadPixel(pixel + i * stride) : 0;
  }
}

// Reduces one column of one bin row; `offset` is where the column starts in `pixels`.
template <class Axis, class T, bool kChannelsLast, bool kWhole>
__device__ __forceinline__ void ReduceRows(const Features& map, const T* pixels, int offset, int channels,
                                           const typename Axis::Taps& rows, float4* cell, int cells) {
  constexpr int kRows = kWhole ? kRowsAtOnce : 1;
  const int row_stride = kChannelsLast ? map.width * map.channels : map.width;
  float reduced[kGroup];
#pragma unroll
  for (float& value : reduced) value = Axis::kIdentity;
#pragma unroll 1
  for (int first = 0; first < rows.count; first += kRows) {
    float values[kRows][kGroup];
    float weights[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if (i > 0 && first + i >= rows.count) continue;
      const Tap row = rows[first + i];
      weights[i] = row.weight;
      LoadGroup<T, kChannelsLast, kWhole>(pixels + (offset + row.pixel * row_stride), kChannelsLast ? 1 : map.pixels(),
                                          channels, values[i]);
    }
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if (i > 0 && first + i >= rows.count) continue;
#pragma unroll
      for (int j = 0; j < kGroup; ++j) reduced[j] = Axis::Reduce(reduced[j], values[i][j], weights[i]);
    }
  }
  cell[0] = {reduced[0], reduced[1], reduced[2], reduced[3]};
  cell[cells] = {reduced[4], reduced[5], reduced[6], reduced[7]};
}

// Reduces one bin's columns of a line, whose column 0 would be at `line`.
template <class Axis, class T>
__device__ __forceinline__ void ReduceColumns(const float4* line, int cells, const typename Axis::Taps& columns,
                                              bool no_rows, T* pooled, int bins, int channels) {
  Quartet<Axis> low;
  Quartet<Axis> high;
#pragma unroll 1
  for (int i = 0; i < columns.count; ++i) {
    const Tap column = columns[i];
    low.Add(line[column.pixel], column.weight);
    high.Add(line[column.pixel + cells], column.weight);
  }
  const bool empty = no_rows || columns.count == 0;
  low.Write(empty, pooled, bins, channels);
  high.Write(empty, pooled + 4 * bins, bins, channels - 4);
}

// Blocks: RoIs, by runs of channels. A line is one bin row of one group of channels.
template <class Axis, class T, bool kChannelsLast>
__global__ void __launch_bounds__(kThreads, 8) Pool(const Pooling pooling, const Layout layout) {
  __shared__ Window shared_window;
  auto* cells = DynamicShared<float4>();
  auto* tables = reinterpret_cast<Tap*>(cells + 2 * layout.cells);
  if (Warp() < 2) Tabulate<Axis, kChannelsLast>(pooling, layout, tables, shared_window);
  __syncthreads();
  const Window window = shared_window;
  const Features& map = pooling.features;
  if (window.rows.record_size == 0 || window.columns.record_size == 0) return;
  if (!pooling.budget.Admits(blockIdx.x, window.rows.samples * window.columns.samples * map.channels, *pooling.report))
    return;

  const Binning& binning = pooling.binning;
  const int first_channel = static_cast<int>(blockIdx.y) * layout.groups * kGroup;
  const int channels = Min(layout.groups * kGroup, map.channels - first_channel);
  const int groups = CeilDiv(channels, kGroup);
  const bool whole = (kChannelsLast ? map.channels : channels) % kGroup == 0;
  const T* pixels = map.values.As<T>() + map.Start(window.image, first_channel);
  T* pooled = static_cast<T*>(pooling.pooled) + pooling.PooledStart(blockIdx.x, first_channel);
  // Gives a line's first channel and its bin row. Lines that read neighbouring addresses are neighbours.
  const Divisor by_groups = kChannelsLast ? Divisor(groups) : Divisor();
  const auto locate = [&](int line) {
    const auto [major, minor] = (kChannelsLast ? by_groups : layout.by_height).Divide(line);
    return kChannelsLast ? int2{minor * kGroup, major} : int2{major * kGroup, minor};
  };

  for (int first = 0; first < groups * binning.height; first += window.lines_at_once) {
    const int lines = Min(window.lines_at_once, groups * binning.height - first);
    const Divisor by_minor = kChannelsLast ? Divisor(lines) : window.by_pitch;
    if (first > 0) __syncthreads();
    for (int item = static_cast<int>(threadIdx.x); item < lines * window.width; item += kThreads) {
      const auto [major, minor] = by_minor.Divide(item);
      const int line = kChannelsLast ? minor : major;
      const int x = kChannelsLast ? major : minor;
      const auto [channel, y] = locate(first + line);
      const int offset =
          kChannelsLast ? (window.left + x) * map.channels + channel : channel * map.pixels() + window.left + x;
      const typename Axis::Taps rows(tables + y * window.rows.record_size);
      float4* cell = cells + line * window.pitch + x;
      if (whole) {
        ReduceRows<Axis, T, kChannelsLast, true>(map, pixels, offset, kGroup, rows, cell, layout.cells);
      } else {
        ReduceRows<Axis, T, kChannelsLast, false>(map, pixels, offset, channels - channel, rows, cell, layout.cells);
      }
    }
    __syncthreads();
    for (int item = static_cast<int>(threadIdx.x); item < lines * binning.width; item += kThreads) {
      const auto [line, x] = layout.by_width.Divide(item);
      const auto [channel, y] = locate(first + line);
      const typename Axis::Taps columns(tables + layout.row_table + x * window.columns.record_size);
      const bool no_rows = typename Axis::Taps(tables + y * window.rows.record_size).count == 0;
      ReduceColumns<Axis>(cells + (line * window.pitch - window.left), layout.cells, columns, no_rows,
                          pooled + (channel * binning.bins() + y * binning.width + x), binning.bins(),
                          channels - channel);
    }
  }
}

}  // namespace aftermath::roi::windows
