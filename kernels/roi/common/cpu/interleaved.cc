// Pooling with vectors along the channels, from a tile or from channels-last features.
#include <algorithm>

#include "kernels/roi/common/cpu/loops.h"
#include "kernels/roi/tuning.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/roi/common/cpu/interleaved.cc"
#include <hwy/foreach_target.h>

#include "kernels/roi/common/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aftermath::roi::HWY_NAMESPACE {
namespace {

// Pools one vector of channels in one bin.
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

// The output has each channel's bins side by side, so a batch of bins is transposed as it is written.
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

}  // namespace

void FillTile(const Features& map, int64_t start, int channels, const Window& window, float* tile) {
  const int lanes = LaneCount();
  // The hardware prefetcher misses rows this short.
  constexpr int kShortRow = 128;
  constexpr int kRowsAhead = 2;
  const int width = window.right - window.left;
  const AnyArray values = map.values;
  int64_t planes[kTileChannels];  // The map's last channel is repeated for any that it lacks.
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
  const bool fp32 = pixels.values.dtype == DType::kFp32 && tuning::roi_cpu_fp32_loop() != 0;
  const auto mean = fp32 ? PoolInterleavedBy<MeanAxis, true> : PoolInterleavedBy<MeanAxis, false>;
  const auto max = fp32 ? PoolInterleavedBy<MaxAxis, true> : PoolInterleavedBy<MaxAxis, false>;
  (table.weighted ? mean : max)(pixels, channels, table, pooled);
}

}  // namespace aftermath::roi::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aftermath::roi {

HWY_EXPORT(FillTile);
HWY_EXPORT(PoolInterleaved);

Interleaved FillTile(const Features& map, int64_t image, int channel, const Window& window, float* tile) {
  HWY_DYNAMIC_DISPATCH(FillTile)(map, map.Start(image, channel), map.channels - channel, window, tile);
  const int64_t row_stride = int64_t{window.right - window.left} * kTileChannels;
  return {{tile, DType::kFp32}, -window.top * row_stride - window.left * kTileChannels, row_stride, kTileChannels};
}

void PoolInterleaved(const Interleaved& pixels, int channels, const TapTable& table, const Destination& pooled) {
  HWY_DYNAMIC_DISPATCH(PoolInterleaved)(pixels, channels, table, pooled);
}

}  // namespace aftermath::roi
#endif
