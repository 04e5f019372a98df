// What a block of separable.cuh works out about its RoI before it reads a pixel, and how that lies in shared memory.
#pragma once

#include "kernels/core/launch.cuh"
#include "kernels/primitives/divisor.cuh"
#include "kernels/primitives/reduce.cuh"
#include "kernels/roi/pooling/gpu/channel_group.cuh"
#include "kernels/roi/pooling/problem.h"

namespace aftermath::roi::separable {

struct AxisSummary {
  double samples;
  int record_size;  // 0 if the RoI is wrong or does not fit.
};

// The part of the map that a RoI reads, and how its lines lie in shared memory.
struct alignas(16) Window {
  AxisSummary rows;
  AxisSummary columns;
  int image;
  int left;  // The column at which a line starts, as the records number columns.
  int width;
  int pitch;  // Cells from the start of one line to the next.
  int lines_at_once;
  bool gathers;
  Divisor by_pitch;
};

// The host's choice of a block's work, and of the sizes of its arrays in shared memory.
struct Layout {
  int groups;     // Groups of channels in a block.
  int rows;       // Bin rows in a block.
  int cells;      // Capacity for lines. A cell is one column of one line.
  int row_table;  // Capacity for the rows' records, in taps.
  int column_table;
  Divisor by_rows;
  Divisor by_width;
  int gather_margin;
  uint4* prepared = nullptr;  // Each RoI's tables, if a kernel before has made them.

  // The size of the Window and the tables together, in units of 16 bytes.
  [[nodiscard]] __host__ __device__ int table_units() const {
    const size_t bytes = sizeof(Window) + (row_table + column_table) * sizeof(Tap) + column_table * sizeof(int);
    return static_cast<int>(CeilDiv(bytes, sizeof(uint4)));
  }

  [[nodiscard]] size_t shared_bytes() const {
    return table_units() * sizeof(uint4) + cells * kGroupChannels * sizeof(float);
  }

  template <class Axis>
  [[nodiscard]] __device__ bool HoldsRows(const Axis& axis) const {
    return axis.record_size() <= by_rows.Divide(row_table).quotient;
  }

  template <class Axis>
  [[nodiscard]] __device__ bool HoldsColumns(const Axis& axis, int bins) const {
    return axis.record_size() <= by_width.Divide(column_table).quotient &&
           (Gathers(axis, bins) ? GatheredColumns(axis, bins) : axis.span()) < cells;
  }

  // A line normally has every column between the RoI's sides. If the samples are far apart, it gathers only the columns
  // that they read.
  template <class Axis>
  [[nodiscard]] __device__ bool Gathers(const Axis& axis, int bins) const {
    return Axis::kWeighted && GatheredColumns(axis, bins) + gather_margin < axis.span();
  }

  template <class Axis>
  __device__ static int GatheredColumns(const Axis& axis, int bins) {
    return bins * (axis.record_size() - 1);
  }
};

// The arrays in dynamic shared memory.
struct Shared {
  Window* window;
  Tap* rows;
  Tap* columns;
  int* gathered;  // If lines gather, the map's column for each of theirs.
  float4* cells;  // The first four channels of each cell; the other four are Layout::cells further on.

  __device__ explicit Shared(const Layout& layout)
      : window(DynamicShared<Window>()),
        rows(reinterpret_cast<Tap*>(window + 1)),
        columns(rows + layout.row_table),
        gathered(reinterpret_cast<int*>(columns + layout.column_table)),
        cells(DynamicShared<float4>() + layout.table_units()) {}
};

// Points a bin's taps at the `room` cells of a line from `first` on, and notes which column of the map each gathers.
__device__ __forceinline__ void GatherColumns(Tap* record, int first, int room, int* gathered) {
  const int count = record->pixel;
  int pixel = 0;
#pragma unroll 1
  for (int i = 0; i < room; ++i) {
    if (i < count) {
      pixel = record[1 + i].pixel;
      record[1 + i].pixel = first + i;
    }
    gathered[first + i] = pixel;
  }
}

// Warp 0 writes the records of the block's bin rows. Warp 1 writes those of the bin columns, and the Window. A RoI that
// does not fit is left to the general kernel in a later round.
template <class Axis>
__device__ void Tabulate(const Pooling& pooling, const Layout& layout, int first_row) {
  const Shared shared(layout);
  Window& window = *shared.window;
  const bool across = Warp() == 1;
  Roi roi{};
  const bool valid = pooling.Read(blockIdx.x, roi);
  const int bins = across ? pooling.binning.width : pooling.binning.height;
  const Axis axis(across ? roi.box[0] : roi.box[1], across ? roi.box[2] : roi.box[3], bins,
                  across ? pooling.features.width : pooling.features.height, pooling.binning.sampling);
  const int size = axis.record_size();
  const bool taken = valid && (across ? layout.HoldsColumns(axis, bins) : layout.HoldsRows(axis));
  AxisSummary& summary = across ? window.columns : window.rows;
  if (Lane() == 0) summary = AxisSummary{axis.samples(), taken ? size : 0};
  if (!taken) return pooling.report->Continue(0);

  const bool gathers = across && layout.Gathers(axis, bins);
  int left = Features::kMaxSide;
  int right = 0;
#pragma unroll 1
  for (int bin = Lane(); bin < (across ? bins : layout.rows); bin += kWarpSize) {
    Tap* record = (across ? shared.columns : shared.rows) + bin * size;
    axis.Record(across ? bin : first_row + bin, record, size);
    if (gathers) GatherColumns(record, bin * (size - 1), size - 1, shared.gathered);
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
  window.gathers = gathers;
  window.left = left < right ? left : 0;
  window.width = Max(right - left, 1);
  // Where threads are on neighbouring lines, an odd pitch gives them different banks.
  window.pitch = window.width | (pooling.features.channels_last ? 1 : 0);
  window.by_pitch = Divisor(window.pitch);
  window.lines_at_once = window.by_pitch.Divide(layout.cells).quotient;
}

inline constexpr int kTabulatingThreads = 2 * kWarpSize;

// Makes each RoI's tables once, for a request that has many blocks for each.
template <class Axis>
__global__ void __launch_bounds__(kTabulatingThreads) Prepare(const Pooling pooling, const Layout layout) {
  LetNextKernelStart();
  if (pooling.budget.Idle(*pooling.report)) return;
  Tabulate<Axis>(pooling, layout, 0);
  __syncthreads();
  const int units = layout.table_units();
  for (int i = static_cast<int>(threadIdx.x); i < units; i += kTabulatingThreads) {
    layout.prepared[int64_t{blockIdx.x} * units + i] = DynamicShared<uint4>()[i];
  }
}

}  // namespace aftermath::roi::separable
