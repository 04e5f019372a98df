// What work on the CPU counts against the limit on samples. The unit is one value read as part of a vector. Slower
// steps count as several, so that the limit bounds a request's time whichever loop its shapes lead to.
#pragma once

#include "kernels/roi/common/cpu/loops.h"
#include "kernels/roi/common/grid.h"

namespace aftermath::roi {

// One value read on its own.
inline constexpr double kScalarReadCost = 8;
// Working out the taps of one sample along one axis.
inline constexpr double kTabulatingCost = 32;

// The cost of pooling every channel of one RoI.
template <class Axis>
double CpuCost(const BinGrid<Axis>& grid, const Binning& binning, const Features& map) {
  // At a fixed ratio a sample has two taps to itself, until the samples are so close that they share them.
  const auto taps = [&](const Axis& axis, int bins) {
    return binning.sampling.ratio == 0 ? axis.samples() : Min(2 * axis.samples(), axis.span() + 2.0 * bins);
  };
  const double columns = taps(grid.columns, binning.width);
  const bool vectors_of_channels =
      map.channels >= kTileChannels && (map.channels_last || map.pixels() <= kMaxTilePixels);
  const bool vectors_of_pixels = map.pixel_stride() == 1 && map.width >= kTileChannels;
  double row = kScalarReadCost * columns;
  if (vectors_of_pixels) row = Max(columns, Min<double>(row, grid.columns.span()));
  if (vectors_of_channels) row = columns;
  const double tables = (grid.rows.samples() + grid.columns.samples()) * CeilDiv(map.channels, kTileChannels);
  return taps(grid.rows, binning.height) * row * map.channels + kTabulatingCost * tables;
}

}  // namespace aftermath::roi
