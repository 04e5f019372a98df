#include "kernels/roi/vector_pooling.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <array>
#include <type_traits>

#include "kernels/roi/patches.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/roi/vector_pooling.cc"
#include <hwy/foreach_target.h>

#include "kernels/roi/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aftermath::roi::HWY_NAMESPACE {
namespace {

// Axis::Reduce, on vectors. Highway's Max treats NaN differently on each target.
template <class Axis, class V>
HWY_INLINE V Reduce(V so_far, V values, float weight) {
  if constexpr (Axis::kWeighted) return hn::MulAdd(values, hn::Set(hn::DFromV<V>(), weight), so_far);
  return hn::IfThenElse(hn::Gt(values, so_far), values, so_far);
}

// One vector of channels of one bin.
template <class Axis>
HWY_INLINE Vector PoolBin(const Interleaved& pixels, int channel, std::span<const Tap> rows,
                          std::span<const Tap> columns) {
  const Floats floats;
  if (rows.empty() || columns.empty()) return hn::Zero(floats);
  Vector bin = hn::Set(floats, Axis::kIdentity);
  for (const Tap& row : rows) {
    const int64_t start = pixels.origin + channel + row.pixel * pixels.row_stride;
    Vector line = hn::Set(floats, Axis::kIdentity);
    for (const Tap& column : columns) {
      line = Reduce<Axis>(line, LoadFloats(pixels.values, start + column.pixel * pixels.pixel_stride), column.weight);
    }
    bin = Reduce<Axis>(bin, line, row.weight);
  }
  return hn::Add(bin, hn::Zero(floats));  // As Axis::Finish.
}

using BinBatch = float[kTileChannels][kMaxInterleavedChannels + kTileChannels];

// The output has each channel's bins side by side, so a batch of bins is turned on its way out.
HWY_NOINLINE void WriteBatch(const BinBatch& batch, int count, int channels, int bins, const Destination& pooled) {
  const int lanes = LaneCount();
  int whole = 0;
  if (count == lanes) {
    for (; whole + lanes <= channels; whole += lanes) {
      Transpose([&](int bin) HWY_ATTR { return hn::Load(Floats(), batch[bin] + whole); },
                [&](int channel, Vector values) HWY_ATTR { StoreFloats(values, pooled, (whole + channel) * bins); });
    }
  }
  for (int channel = whole; channel < channels; ++channel) {
    for (int bin = 0; bin < count; ++bin) pooled.Set(channel * bins + bin, batch[bin][channel]);
  }
}

template <class Axis, bool kFp32>
void PoolInterleavedBy(Interleaved pixels, int channels, const TapTable& table, Destination pooled) {
  if constexpr (kFp32) pixels.values.dtype = DType::kFp32;  // Takes the test of the type out of the loops.
  const int lanes = LaneCount();
  const int bins = table.rows.bins() * table.columns.bins();
  const int last_vector = std::max(channels - lanes, 0);
  HWY_ALIGN BinBatch batch;
  int count = 0;
  for (int y = 0; y < table.rows.bins(); ++y) {
    for (int x = 0; x < table.columns.bins(); ++x) {
      for (int channel = 0; channel < channels; channel += lanes) {
        const int first = std::min(channel, last_vector);
        hn::StoreU(PoolBin<Axis>(pixels, first, table.rows[y], table.columns[x]), Floats(), batch[count] + first);
      }
      if (++count < lanes) continue;
      WriteBatch(batch, count, channels, bins, pooled);
      pooled.start += count;
      count = 0;
    }
  }
  WriteBatch(batch, count, channels, bins, pooled);
}

HWY_INLINE void Prefetch(const AnyArray& values, int64_t first, int count) {
  const int size = SizeOf(values.dtype);
  const char* bytes = values.As<char>() + first * size;
  for (int byte = 0; byte < count * size; byte += aftermath::HWY_NAMESPACE::kCacheLineBytes)
    hwy::Prefetch(bytes + byte);
  hwy::Prefetch(bytes + (count - 1) * size);
}

float ValueAt(const AnyArray& values, int64_t position) {
  return IsFloat(values.dtype) ? values.Float(position) : values.As<uint8_t>()[position];
}

// Whether it pays to read every column that the RoI spans, by vectors, instead of only those that it samples.
bool ReadsWholeRows(const Features& map, const AxisTable& columns) {
  constexpr int kPixelsPerTap = 4;  // Any sparser, and fetching only the samples is quicker.
  return map.pixel_stride() == 1 && map.width >= LaneCount() &&
         columns.end() - columns.first() <= columns.taps() * kPixelsPerTap;
}

// The taps of the rows of bins that are pooled together. Any past the last has none.
using Band = std::array<std::span<const Tap>, TapTable::kLines>;

Band BandFrom(const AxisTable& rows, int first) {
  Band band;
  for (int i = 0; i < std::min(TapTable::kLines, rows.bins() - first); ++i) band[i] = rows[first + i];
  return band;
}

// Reduces each of the band's bins to one of table.lines, in every column that the RoI spans.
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

// Likewise, in only the columns that it samples.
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

// A column's lines lie side by side, so one short vector serves the band's bins.
template <class Axis>
void PoolPlaneBy(const Features map, int64_t plane, const TapTable table, Destination pooled) {
  constexpr int kLines = TapTable::kLines;
  const AxisTable& columns = table.columns;
  const bool whole_rows = ReadsWholeRows(map, columns);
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

template <class Axis, class T, int kPlanes>
[[gnu::flatten]] void PoolLightRoiBy(const Pooling& pooling, const Roi& roi, int index) {
  const Features map = pooling.features;
  const Binning binning = pooling.binning;
  const auto grid = pooling.GridOf<Axis>(roi);
  // Worked out ahead, so that no wrongly guessed branch waits for a division.
  std::array<Samples, kMostLightSamples> across;
  for (int x = 0; x < binning.width; ++x) across[x] = grid.columns.SamplesOf(x);
  for (int y = 0; y < binning.height; ++y) {
    const Samples down = grid.rows.SamplesOf(y);
    for (int channel = 0; channel < map.channels; channel += kPlanes) {
      const int planes = Min(map.channels - channel, kPlanes);
      const T* pixels = map.values.As<T>() + map.Start(roi.image, channel);
      T* pooled = static_cast<T*>(pooling.pooled) + pooling.PooledStart(index, channel) + y * binning.width;
      const auto pixel = [&](int plane, int row, int column) {
        return Widen(
            pixels[Min(plane, planes - 1) * map.channel_stride() + (row * map.width + column) * map.pixel_stride()]);
      };
      for (int x = 0; x < binning.width; ++x) {
        float bin[kPlanes];
        PoolPatches<2, 2 * Axis::kSampleTaps>(grid, down, across[x], pixel, bin);
        for (int plane = 0; plane < kPlanes; ++plane)
          pooled[Min(plane, planes - 1) * binning.bins() + x] = Narrow<T>(bin[plane]);
      }
    }
  }
}

}  // namespace

void FillTile(const Features& map, int64_t start, int channels, const Window& window, float* tile) {
  const int lanes = LaneCount();
  // The hardware does not see rows this short coming.
  constexpr int kShortRow = 128;
  constexpr int kRowsAhead = 2;
  const int width = window.right - window.left;
  const AnyArray values = map.values;
  int64_t planes[kTileChannels];  // The last stands in for any that are missing.
  for (int i = 0; i < kTileChannels; ++i) planes[i] = start + int64_t{std::min(i, channels - 1)} * map.pixels();
  for (int y = window.top; y < window.bottom; ++y, tile += width * kTileChannels) {
    const int row = y * map.width + window.left;
    if (width > 0 && width <= kShortRow && y + kRowsAhead < window.bottom) {
      for (const int64_t plane : planes) Prefetch(values, plane + row + kRowsAhead * map.width, width);
    }
    if (width < lanes) {
      for (int i = 0; i < width * kTileChannels; ++i) {
        tile[i] = values.Float(planes[i % kTileChannels] + row + i / kTileChannels);
      }
      continue;
    }
    for (int x = 0; x < width; x += lanes) {
      const int first = std::min(x, width - lanes);
      for (int channel = 0; channel < kTileChannels; channel += lanes) {
        float* square = tile + first * kTileChannels + channel;
        Transpose([&](int i) HWY_ATTR { return LoadFloats(values, planes[channel + i] + row + first); },
                  [&](int pixel, Vector column)
                      HWY_ATTR { hn::Store(column, Floats(), square + pixel * kTileChannels); });
      }
    }
  }
}

void PoolInterleaved(const Interleaved& pixels, int channels, const TapTable& table, const Destination& pooled) {
  const bool fp32 = pixels.values.dtype == DType::kFp32;
  const auto mean = fp32 ? PoolInterleavedBy<MeanAxis, true> : PoolInterleavedBy<MeanAxis, false>;
  const auto max = fp32 ? PoolInterleavedBy<MaxAxis, true> : PoolInterleavedBy<MaxAxis, false>;
  (table.weighted ? mean : max)(pixels, channels, table, pooled);
}

// Here only for the target's instructions: rounding without them takes several times as long.
[[gnu::flatten]] void FillTaps(const Pooling& pooling, const Roi& roi, TapTable& table) {
  if (pooling.reduction == Reduction::kMax) return table.Fill(pooling.GridOf<MaxAxis>(roi));
  table.Fill(pooling.GridOf<MeanAxis>(roi));
}

void PoolLightRoi(const Pooling& pooling, const Roi& roi, int index) {
  VisitFloatType(pooling.features.values.dtype, [&]<class T>(T) {
    const bool one_plane = pooling.features.channels == 1;
    const auto max = one_plane ? PoolLightRoiBy<MaxAxis, T, 1> : PoolLightRoiBy<MaxAxis, T, kLightPlanes>;
    const auto mean = one_plane ? PoolLightRoiBy<MeanAxis, T, 1> : PoolLightRoiBy<MeanAxis, T, kLightPlanes>;
    (pooling.reduction == Reduction::kMax ? max : mean)(pooling, roi, index);
  });
}

void PoolPlane(const Features& map, int64_t plane, const TapTable& table, const Destination& pooled) {
  (table.weighted ? PoolPlaneBy<MeanAxis> : PoolPlaneBy<MaxAxis>)(map, plane, table, pooled);
}

}  // namespace aftermath::roi::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aftermath::roi {

HWY_EXPORT(FillTaps);
HWY_EXPORT(FillTile);
HWY_EXPORT(PoolInterleaved);
HWY_EXPORT(PoolLightRoi);
HWY_EXPORT(PoolPlane);

void FillTaps(const Pooling& pooling, const Roi& roi, TapTable& table) {
  HWY_DYNAMIC_DISPATCH(FillTaps)(pooling, roi, table);
}

Interleaved FillTile(const Features& map, int64_t image, int channel, const Window& window, float* tile) {
  HWY_DYNAMIC_DISPATCH(FillTile)(map, map.Start(image, channel), map.channels - channel, window, tile);
  const int64_t row_stride = int64_t{window.right - window.left} * kTileChannels;
  return {{tile, DType::kFp32}, -window.top * row_stride - window.left * kTileChannels, row_stride, kTileChannels};
}

void PoolInterleaved(const Interleaved& pixels, int channels, const TapTable& table, const Destination& pooled) {
  HWY_DYNAMIC_DISPATCH(PoolInterleaved)(pixels, channels, table, pooled);
}

void PoolLightRoi(const Pooling& pooling, const Roi& roi, int index) {
  HWY_DYNAMIC_DISPATCH(PoolLightRoi)(pooling, roi, index);
}

void PoolPlane(const Features& map, int64_t image, int channel, const TapTable& table, const Destination& pooled) {
  HWY_DYNAMIC_DISPATCH(PoolPlane)(map, map.Start(image, channel), table, pooled);
}

}  // namespace aftermath::roi
#endif
