// Pools one channel without copying it, a band of four bin rows at a time. The first pass reduces each bin row's pixel
// rows to one line; the second reduces each bin's columns of that line.
#include <algorithm>
#include <array>
#include <span>

#include "kernels/roi/common/cpu/loops.h"
#include "kernels/roi/tuning.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/roi/common/cpu/planar.cc"
#include <hwy/foreach_target.h>

#include "kernels/roi/common/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aftermath::roi::HWY_NAMESPACE {
namespace {

float ValueAt(const AnyArray& values, int64_t position) {
  return IsFloat(values.dtype) ? values.Float(position) : values.As<uint8_t>()[position];
}

// Whether it pays to read every column that the RoI spans, by vectors, instead of only those that it samples.
bool ReadsWholeRows(const Features& map, const AxisTable& columns) {
  return map.pixel_stride() == 1 && map.width >= LaneCount() &&
         columns.end() - columns.first() <= columns.taps() * tuning::roi_cpu_row_pixels_per_tap();
}

// The taps of each bin row in a band. A row past the RoI's last has none.
using Band = std::array<std::span<const Tap>, TapTable::kLines>;

Band BandFrom(const AxisTable& rows, int first) {
  Band band;
  for (int i = 0; i < std::min(TapTable::kLines, rows.bins() - first); ++i) band[i] = rows[first + i];
  return band;
}

// The first pass, by vectors over every column that the RoI spans. It fills table.lines.
template <class Axis>
HWY_INLINE void ReduceWholeRows(const Features& map, int64_t plane, const Band& band, const TapTable& table) {
  const int lanes = LaneCount();
  const AnyArray values = map.values;
  for (int x = table.columns.first(); x < table.columns.end(); x += lanes) {
    const int first = std::min(x, map.width - lanes);
    const auto reduce = [&](std::span<const Tap> rows) HWY_ATTR {
      Vector line = hn::Set(Floats(), Axis::kIdentity);
      for (const Tap& row : rows) {
        line = Reduce<Axis>(line, LoadFloats(values, plane + row.pixel * map.width + first), row.weight);
      }
      return line;
    };
    hn::StoreInterleaved4(reduce(band[0]), reduce(band[1]), reduce(band[2]), reduce(band[3]), Floats(),
                          table.lines + first * TapTable::kLines);
  }
}

// The first pass, one value at a time over only the columns that the RoI samples.
template <class Axis>
HWY_INLINE void ReduceSampledRows(const Features& map, int64_t plane, const Band& band, const TapTable& table) {
  const AnyArray values = map.values;
  for (int i = 0; i < TapTable::kLines; ++i) {
    for (const Tap& column : table.columns.all()) {
      float line = Axis::kIdentity;
      for (const Tap& row : band[i]) {
        const int offset = (row.pixel * map.width + column.pixel) * map.pixel_stride();
        line = Axis::Reduce(line, ValueAt(values, plane + offset), row.weight);
      }
      table.lines[column.pixel * TapTable::kLines + i] = line;
    }
  }
}

// Samples that are far apart each miss the caches.
HWY_INLINE void PrefetchSamples(const Features& map, int64_t plane, std::span<const Tap> rows,
                                const AxisTable& columns) {
  const int64_t bytes = SizeOf(map.values.dtype);
  const std::byte* first = map.values.As<std::byte>() + plane * bytes;
  const int64_t step = map.pixel_stride() * bytes;
  for (const Tap& row : rows) {
    for (const Tap& column : columns.all()) __builtin_prefetch(first + (row.pixel * map.width + column.pixel) * step);
  }
}

HWY_INLINE void PrefetchWholeRows(const Features& map, int64_t plane, std::span<const Tap> rows,
                                  const AxisTable& columns) {
  if (columns.taps() == 0) return;
  for (const Tap& row : rows) {
    Prefetch(map.values, plane + row.pixel * map.width + columns.first(), columns.end() - columns.first());
  }
}

// table.lines is interleaved by column, so the second pass pools a band's four bins as one short vector.
template <class Axis>
void PoolPlaneBy(const Features map, int64_t plane, const TapTable table, Destination pooled) {
  constexpr int kLines = TapTable::kLines;
  const AxisTable& columns = table.columns;
  const bool whole_rows = ReadsWholeRows(map, columns);
  if (!whole_rows) {
    for (const auto rows : BandFrom(table.rows, 0)) PrefetchSamples(map, plane, rows, columns);
  }
  for (int y = 0; y < table.rows.bins(); y += kLines) {
    const Band band = BandFrom(table.rows, y);
    const Band next = BandFrom(table.rows, y + kLines);
    if (whole_rows) {
      ReduceWholeRows<Axis>(map, plane, band, table);
      for (const auto rows : next) PrefetchWholeRows(map, plane, rows, columns);
    } else {
      for (const auto rows : next) PrefetchSamples(map, plane, rows, columns);
      ReduceSampledRows<Axis>(map, plane, band, table);
    }
    const int lines = std::min(kLines, table.rows.bins() - y);
    for (int x = 0; x < columns.bins(); ++x) {
      std::array<float, kLines> bins;
      const hn::CappedTag<float, kLines> d;
      for (size_t i = 0; i < kLines; i += hn::Lanes(d)) {
        auto bin = hn::Set(d, Axis::kIdentity);
        for (const Tap& column : columns[x]) {
          bin = Reduce<Axis>(bin, hn::Load(d, table.lines + column.pixel * kLines + i), column.weight);
        }
        hn::StoreU(bin, d, &bins[i]);
      }
      for (int i = 0; i < lines; ++i) {
        pooled.Set(i * columns.bins() + x, Axis::Finish(bins[i], band[i].empty() || columns[x].empty()));
      }
    }
    pooled.start += lines * columns.bins();
  }
}

}  // namespace

void PoolPlane(const Features& map, int64_t plane, const TapTable& table, const Destination& pooled) {
  (table.weighted ? PoolPlaneBy<MeanAxis> : PoolPlaneBy<MaxAxis>)(map, plane, table, pooled);
}

}  // namespace aftermath::roi::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aftermath::roi {

HWY_EXPORT(PoolPlane);

void PoolPlane(const Features& map, int64_t image, int channel, const TapTable& table, const Destination& pooled) {
  HWY_DYNAMIC_DISPATCH(PoolPlane)(map, map.Start(image, channel), table, pooled);
}

}  // namespace aftermath::roi
#endif
