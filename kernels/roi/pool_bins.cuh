// Pooling with no tables and no shared memory: each thread works out its own bin's taps. It takes any RoI and any
// number of bins, so it does what the faster kernels have no room for.
#pragma once

#include "kernels/core/launch.cuh"
#include "kernels/roi/grid.h"

namespace aftermath::roi {

// How many neighbouring threads should share each of a RoI's bins. A power of two, at most a warp.
template <class Axis>
__device__ int ThreadsPerBin(const BinGrid<Axis>& grid, const Binning& binning) {
  constexpr int kSamplesPerThread = 4;
  const double across = grid.columns.samples();
  int threads = 1;
  while (threads < kWarpSize && across >= 2.0 * threads * kSamplesPerThread * binning.width) threads *= 2;
  return threads;
}

// Every thread of a warp calls this, and all `sharers` of a bin get its value. `pixel(y, x)` reads the map.
template <class Axis, class Pixel>
__device__ float PoolBin(const BinGrid<Axis>& grid, int y, int x, int sharers, const Pixel& pixel) {
  float reduced = Axis::kIdentity;
  int taps = 0;
  grid.columns.ForEachTap(x, {Lane() & (sharers - 1), sharers}, [&](const Tap& column) {
    grid.rows.ForEachTap(y, {}, [&](const Tap& row) {
      reduced = Axis::Reduce(reduced, pixel(row.pixel, column.pixel), row.weight * column.weight);
      taps = 1;
    });
  });
  for (int distance = 1; distance < sharers; distance *= 2) {
    reduced = Axis::Reduce(reduced, __shfl_xor_sync(kWholeWarp, reduced, distance), 1);
    taps |= __shfl_xor_sync(kWholeWarp, taps, distance);
  }
  return Axis::Finish(reduced, taps == 0);
}

// The block pools items `first` to `end` - 1, where item i is bin i % bins of plane i / bins.
// `pixel(plane, y, x)` reads the map, and `write(item, value)` takes each result.
template <class Axis, class Pixel, class Write>
__device__ void PoolBins(const BinGrid<Axis>& grid, const Binning& binning, int first, int end, const Pixel& pixel,
                         const Write& write) {
  const int sharers = ThreadsPerBin(grid, binning);
  for (; first < end; first += static_cast<int>(blockDim.x) / sharers) {
    const int item = first + static_cast<int>(threadIdx.x) / sharers;
    const int line = Min(item, end - 1) / binning.width;
    const int plane = line / binning.height;
    const float value = PoolBin(grid, line % binning.height, Min(item, end - 1) % binning.width, sharers,
                                [&](int y, int x) { return pixel(plane, y, x); });
    if (item < end && threadIdx.x % sharers == 0) write(item, value);
  }
}

}  // namespace aftermath::roi
