// Pools a bin without a table of taps, on either device. The bin is read in patches of a fixed number of rows and
// columns, so that no branch stands between a patch's loads.
#pragma once

#include "kernels/roi/common/grid.h"

namespace aftermath::roi {

// The next `kPixels` taps of a bin along one axis: those of every `step`th sample from `first` on.
template <class Axis, int kPixels>
struct TapRun {
  static constexpr int kSamples = kPixels / Axis::kSampleTaps;

  Tap taps[kPixels];
  bool counts[kPixels];  // False for a sample that is off the map or past the bin.

  // Past the bin's end the last sample is read again, which spares a branch between the reads.
  AFTERMATH_HD TapRun(const Axis& axis, const Samples& samples, int first, int step) {
    AFTERMATH_UNROLL(4)
    for (int i = 0; i < kPixels; ++i) {
      const int number = first + i / Axis::kSampleTaps * step;
      const auto sample = axis.At(samples, Min(number, samples.end - 1));
      taps[i] = sample.taps[i % Axis::kSampleTaps];
      counts[i] = sample.on_map && number < samples.end;
    }
  }
};

// Pools one bin of kPlanes planes. `pixel(plane, y, x)` reads the map.
template <int kRows, int kColumns, int kPlanes, class Axis, class Pixel>
AFTERMATH_HD void PoolPatches(const BinGrid<Axis>& grid, const Samples& down, const Samples& across, const Pixel& pixel,
                              float (&bin)[kPlanes]) {
  using Rows = TapRun<Axis, kRows>;
  using Columns = TapRun<Axis, kColumns>;
  for (float& value : bin) value = Axis::kIdentity;
  AFTERMATH_UNROLL(1)
  for (int top = down.first; top < down.end; top += Rows::kSamples) {
    const Rows rows(grid.rows, down, top, 1);
    AFTERMATH_UNROLL(1)
    for (int left = across.first; left < across.end; left += Columns::kSamples) {
      const Columns columns(grid.columns, across, left, 1);
      AFTERMATH_UNROLL(4)
      for (int y = 0; y < kRows; ++y) {
        AFTERMATH_UNROLL(4)
        for (int x = 0; x < kColumns; ++x) {
          // A pixel that is read twice cannot change a maximum.
          const bool counts = !Axis::kWeighted || (rows.counts[y] & columns.counts[x]);
          AFTERMATH_UNROLL(4)
          for (int plane = 0; plane < kPlanes; ++plane) {
            const float more = Axis::Reduce(bin[plane], pixel(plane, rows.taps[y].pixel, columns.taps[x].pixel),
                                            rows.taps[y].weight * columns.taps[x].weight);
            bin[plane] = counts ? more : bin[plane];
          }
        }
      }
    }
  }
  for (float& value : bin) value = Axis::Finish(value, down.first >= down.end || across.first >= across.end);
}

}  // namespace aftermath::roi
