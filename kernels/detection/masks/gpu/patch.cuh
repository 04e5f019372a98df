// What the kernels that take strips share: a block finds its strip, and loads the cells under it into shared memory.
#pragma once

#include "kernels/detection/masks/masks.h"
#include "kernels/primitives/reduce.cuh"

namespace aftermath::detection {

inline constexpr int kStripThreads = 256;
inline constexpr int kStripBlocksPerMultiprocessor = 4;
static_assert(kGpuStripColumns <= kStripThreads && kMaxPatchColumns <= kStripThreads);

struct SharedPatch {
  float cells[kGpuPatchCells];
  uint32_t signs[SignWordsFor(kGpuPatchCells)];
};

// The mask that has a strip, from `lowest` on, by a search as wide as the block. It is also a barrier.
__device__ __forceinline__ int MaskOfStrip(const StripList& list, uint32_t strip, int lowest, int masks) {
  for (int mask = lowest;; mask += kStripThreads) {
    const int own = mask + static_cast<int>(threadIdx.x);
    const int passed = __syncthreads_count(own < masks && list.strip_ends[own] <= strip);
    if (passed < kStripThreads) return mask + passed;
  }
}

template <class T>
__device__ __forceinline__ void SumPrototypes(const Masks& masks, int mask, const Strip& strip, float* cells) {
  const MaskMaps& maps = masks.maps;
  const float* coefficients = masks.detected.extras + int64_t{mask} * maps.channels;
  const int size = strip.patch_rows() * strip.patch_columns();
  for (auto cell = static_cast<int>(threadIdx.x); cell < size; cell += kStripThreads) {
    const int row = cell / strip.patch_columns();
    const T* values = maps.values.As<T>() + strip.shape().map +
                      maps.Offset(strip.MapRow(row), strip.MapColumn(cell - row * strip.patch_columns()));
    float sum = 0;
#pragma unroll 16
    for (int channel = 0; channel < maps.channels; ++channel) {
      sum += coefficients[channel] * Widen(values[int64_t{channel} * maps.channel_stride]);
    }
    cells[cell] = sum;
  }
}

// A thread keeps to one column of the patch, and has several of its rows in flight.
template <class T>
__device__ __forceinline__ void LoadCells(const Masks& masks, const Strip& strip, float* cells) {
  constexpr int kInFlight = 8;
  const MaskMaps& maps = masks.maps;
  const int columns = Max(strip.patch_columns(), 1);
  const int row_step = kStripThreads / columns;
  const int first_row = static_cast<int>(threadIdx.x) / columns;
  const int column = static_cast<int>(threadIdx.x) - first_row * columns;
  if (first_row >= Min(row_step, strip.patch_rows())) return;
  const T* map = maps.values.As<T>() + strip.shape().map;
  const int map_column = strip.MapColumn(column);
  bool all_valid = true;
#pragma unroll 1
  for (int row = first_row; row < strip.patch_rows(); row += kInFlight * row_step) {
    T loaded[kInFlight];
    uint32_t present = 0;
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      // Loading some cell in place of one that is not there keeps the loads unconditional.
      const int offset = maps.Offset(strip.MapRow(Min(row + i * row_step, strip.patch_rows() - 1)), map_column);
      loaded[i] = map[Max(offset, 0)];
      present |= static_cast<uint32_t>(offset >= 0) << i;
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (row + i * row_step >= strip.patch_rows()) break;
      const float element = (present >> i & 1) != 0 ? Widen(loaded[i]) : maps.nothing();
      all_valid &= maps.valid().Contains(element);
      cells[(row + i * row_step) * columns + column] = maps.CellValue(element);
    }
  }
  if (!all_valid) masks.ReportCells(strip.shape().map, strip.MapRow(0), strip.patch_rows(), map_column);
}

// Starts with a barrier, and ends with one that returns whether any cell is inside.
__device__ __forceinline__ bool PackSigns(const Strip& strip, const Patch& patch, uint32_t* signs) {
  __syncwarp();  // Some lanes may have gone to report a cell.
  __syncthreads();
  const int columns = strip.patch_columns();
  uint32_t any = 0;
#pragma unroll 1
  for (auto word = static_cast<int>(threadIdx.x); word < strip.sign_rows() * columns; word += kStripThreads) {
    const int first = word / columns * kSignsPerWord;
    const float* cells = patch.cells + first * columns + word % columns;
    const int rows = Min(strip.patch_rows() - first, kSignsPerWord);
    uint32_t bits = 0;
#pragma unroll 8
    for (int i = 0; i < rows; ++i) bits |= static_cast<uint32_t>(patch.IsInside(cells[i * columns] - patch.level)) << i;
    signs[word] = bits;
    any |= bits;
  }
  return AnyThread(any != 0);
}

// The whole warp calls these, with an empty extent where it has no column.
__device__ __forceinline__ void AddArea(uint32_t& area, const ColumnExtent& extent) {
  const int sum = WarpSum(extent.area);
  if (Lane() == 0 && sum > 0) atomicAdd(&area, static_cast<uint32_t>(sum));
}

__device__ __forceinline__ void AddExtent(MaskMeasures& measures, const ColumnExtent& extent, int x) {
  const unsigned filled = __ballot_sync(kWholeWarp, extent.area > 0);
  if (filled == 0) return;
  AddArea(measures.area, extent);
  const int top = WarpMin(extent.top);
  const unsigned bottom = WarpMax(static_cast<unsigned>(extent.bottom));
  if (Lane() != 0) return;
  atomicMax(&measures.inverted_left, ~static_cast<uint32_t>(x + LowestBit(filled)));
  atomicMax(&measures.right, static_cast<uint32_t>(x + HighestBit(filled) + 1));
  atomicMax(&measures.inverted_top, ~static_cast<uint32_t>(top));
  atomicMax(&measures.bottom, bottom);
}

}  // namespace aftermath::detection
