// A RoI's taps written out, so that the CPU works them out once for many channels.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/core/workspace.h"
#include "kernels/roi/common/grid.h"

namespace aftermath::roi {

class AxisTable {
 public:
  AxisTable(Carver& carver, int bins, int size, const Sampling& sampling)
      : bins_(bins),
        // Neighbouring bins share at most two pixels; the rest is room for rounding.
        capacity_(Min(Product({bins, 4}) + 2 * int64_t{size},
                      sampling.ratio > 0 ? Product({bins, 2, sampling.ratio}) : kSaturatedSize)),
        taps_(carver.Take<Tap>(capacity_)),
        starts_(carver.Take<int64_t>(int64_t{bins} + 1)) {}

  template <class Axis>
  void Fill(const Axis& axis) {
    int64_t count = 0;
    int first = Features::kMaxSide;
    int end = 0;
    for (int bin = 0; bin < bins_; ++bin) {
      starts_[bin] = count;
      axis.ForEachTap(bin, [&](const Tap& tap) {
        if (count < capacity_) taps_[count++] = tap;
        first = Min(first, tap.pixel);
        end = Max(end, tap.pixel + 1);
      });
    }
    starts_[bins_] = count;
    first_ = Min(first, end);
    end_ = end;
  }

  [[nodiscard]] int bins() const { return bins_; }
  [[nodiscard]] int64_t taps() const { return starts_[bins_]; }
  std::span<const Tap> operator[](int bin) const { return {taps_ + starts_[bin], taps_ + starts_[bin + 1]}; }
  [[nodiscard]] std::span<const Tap> all() const { return {taps_, taps_ + taps()}; }

  // All taps lie from first() to below end().
  [[nodiscard]] int first() const { return first_; }
  [[nodiscard]] int end() const { return end_; }

 private:
  int bins_;
  int64_t capacity_;
  Tap* taps_;
  int64_t* starts_;
  int first_ = 0;
  int end_ = 0;
};

// One thread's scratch memory for pooling.
struct TapTable {
  static constexpr int kLines = 4;

  AxisTable rows;
  AxisTable columns;
  float* lines;  // Scratch for PoolPlane: kLines values for each column of the map.
  bool weighted = false;

  TapTable(Carver& carver, const Binning& binning, const Features& map)
      : rows(carver, binning.height, map.height, binning.sampling),
        columns(carver, binning.width, map.width, binning.sampling),
        lines(carver.Take<float>(int64_t{map.width} * kLines)) {}

  template <class Axis>
  void Fill(const BinGrid<Axis>& grid) {
    rows.Fill(grid.rows);
    columns.Fill(grid.columns);
    weighted = Axis::kWeighted;
  }
};

}  // namespace aftermath::roi
