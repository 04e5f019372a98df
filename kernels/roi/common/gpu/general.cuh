// The general pooling kernel's body, for any RoI and any number of bins. It has no tables, shared memory or barriers:
// each thread works out its own bin's samples. That is quickest where few channels would share a table, and it also
// takes what does not fit the other kernels.
//
// To hide the latency of memory, a thread loads several rows and columns at once, and the lanes of a warp share a large
// bin.
#pragma once

#include "kernels/core/launch.cuh"
#include "kernels/roi/common/gpu/hardware.cuh"
#include "kernels/roi/common/patches.h"
#include "kernels/roi/tuning.h"

namespace aftermath::roi::general {

inline constexpr int kThreads = 128;
// Few enough blocks that a thread has the registers for all its loads.
inline constexpr int kResidentBlocks = 6;
inline constexpr int kRowsAtOnce = 4;

// Neighbouring lanes take the columns of a large bin in turn. Returns the logarithm of how many do, at most a warp's.
template <class Axis>
__host__ __device__ int Log2LanesPerBin(const BinGrid<Axis>& grid, const Binning& binning, float samples_per_lane) {
  const auto across = static_cast<float>(grid.columns.samples());
  const auto samples = static_cast<float>(grid.samples());
  const auto width = static_cast<float>(binning.width);
  const auto bins = static_cast<float>(binning.bins());
  int bits = 0;
  for (; 1 << bits < kWarpSize; ++bits) {
    const auto lanes_per_bin = static_cast<float>(1 << bits);
    if (across < 2 * lanes_per_bin * width || samples <= lanes_per_bin * samples_per_lane * bins) break;
  }
  return bits;
}

inline float SamplesPerLane() { return static_cast<float>(tuning::roi_samples_per_lane()); }

// How many blocks share the bins of each of `count` RoIs. A RoI that covers the map can use the most. Smaller RoIs
// leave some of them idle, so that many are launched only while the GPU has room.
template <class Axis>
int BlocksPerRoi(Binning binning, const Features& map, int count) {
  constexpr int kManyBlocks = 4096;
  binning.sampling.scale = 1;
  const float whole_map[] = {0, 0, static_cast<float>(map.width), static_cast<float>(map.height)};
  const int most = CeilDiv(
      binning.bins(), kThreads >> Log2LanesPerBin(BinGrid<Axis>(whole_map, binning, map), binning, SamplesPerLane()));
  return Min(Max(Min(most, kManyBlocks / count), CeilDiv(binning.bins(), kThreads)), kMaxGridSide);
}

// Reduces some columns of each plane over the bin's rows, and adds the results to `bin`.
template <class Axis, int kColumns, int kPlanes, class Pixel>
__device__ void AddColumns(const Axis& axis, const Samples& down, const TapRun<Axis, kColumns>& columns,
                           const Pixel& pixel, float (&bin)[kPlanes]) {
  using Rows = TapRun<Axis, kRowsAtOnce>;
  constexpr int kStrips = kColumns * kPlanes;
  float strips[kStrips];
#pragma unroll
  for (float& strip : strips) strip = Axis::kIdentity;
#pragma unroll 1
  for (int first = down.first; first < down.end; first += Rows::kSamples) {
    const Rows rows(axis, down, first, 1);
#pragma unroll
    for (int i = 0; i < kStrips; ++i) {
#pragma unroll
      for (int y = 0; y < kRowsAtOnce; ++y) {
        const float value = pixel(i % kPlanes, rows.taps[y].pixel, columns.taps[i / kPlanes].pixel);
        const float more = Axis::Reduce(strips[i], value, rows.taps[y].weight);
        strips[i] = rows.counts[y] ? more : strips[i];
      }
    }
  }
#pragma unroll
  for (int i = 0; i < kStrips; ++i) {
    const int x = i / kPlanes;
    if (columns.counts[x]) bin[i % kPlanes] = Axis::Reduce(bin[i % kPlanes], strips[i], columns.taps[x].weight);
  }
}

// Every lane of a warp calls this. All lanes that share a bin get its values.
template <class Axis, int kPlanes, class Pixel>
__device__ void PoolBin(const BinGrid<Axis>& grid, const Samples& down, const Samples& across, int lanes_per_bin,
                        const Pixel& pixel, float (&bin)[kPlanes]) {
  using Columns = TapRun<Axis, kPlanes == 1 ? 4 : 2>;  // As many as there are registers for.
#pragma unroll
  for (float& value : bin) value = Axis::kIdentity;
#pragma unroll 1
  for (int first = across.first + (Lane() & (lanes_per_bin - 1)); first < across.end;
       first += Columns::kSamples * lanes_per_bin) {
    AddColumns(grid.rows, down, Columns(grid.columns, across, first, lanes_per_bin), pixel, bin);
  }
#pragma unroll 1
  for (int distance = 1; distance < lanes_per_bin; distance *= 2) {
#pragma unroll
    for (float& value : bin) value = Axis::Reduce(value, __shfl_xor_sync(kWholeWarp, value, distance), 1);
  }
#pragma unroll
  for (float& value : bin) value = Axis::Finish(value, down.first >= down.end || across.first >= across.end);
}

// Pools a RoI's bins in `kPlanes` planes. The blocks along y share the bins. `pixel(plane, y, x)` reads the map, and
// `write(plane, bin, value)` takes each result.
template <int kPlanes, class Axis, class Pixel, class Write>
__device__ void Pool(const BinGrid<Axis>& grid, const Binning& binning, float samples_per_lane, const Pixel& pixel,
                     const Write& write) {
  const int bits = Log2LanesPerBin(grid, binning, samples_per_lane);
  const int step = static_cast<int>(gridDim.y) * kThreads >> bits;
  const int count = binning.bins();
  for (int first = (static_cast<int>(blockIdx.y) * kThreads + Warp() * kWarpSize) >> bits; first < count;
       first += step) {
    const int own = first + (Lane() >> bits);
    const int bin = Min(own, count - 1);
    float values[kPlanes];
    PoolBin(grid, grid.rows.SamplesOf(bin / binning.width), grid.columns.SamplesOf(bin % binning.width), 1 << bits,
            pixel, values);
    if (own != bin || Lane() % (1 << bits) != 0) continue;
#pragma unroll
    for (int plane = 0; plane < kPlanes; ++plane) write(plane, bin, values[plane]);
  }
}

}  // namespace aftermath::roi::general
