// The CPU's inner loops, whose instruction set is chosen at run time. A RoI is usually too narrow to fill a vector
// along its rows, so vectors run along the channels where that is worth a copy. That copy is a tile: a window of the
// map with kTileChannels floats for each pixel.
#pragma once

#include <cstdint>
#include <cstring>

#include "kernels/roi/common/cpu/tap_table.h"
#include "kernels/roi/common/features.h"

namespace aftermath::roi {

// One cache line of floats, which is also the widest vector.
inline constexpr int kTileChannels = 16;
// A tile is at most 4 MiB, to stay in the last level of cache.
inline constexpr int kMaxTilePixels = 1 << 16;
inline constexpr int kMaxInterleavedChannels = 256;

struct Window {
  int top = 0;
  int bottom = 0;
  int left = 0;
  int right = 0;

  [[nodiscard]] int64_t pixels() const { return int64_t{bottom - top} * (right - left); }
};

// Pixels whose channels lie side by side: a tile, or channels-last features.
struct Interleaved {
  AnyArray values;
  int64_t origin;  // Where pixel (0, 0) lies, or would.
  int64_t row_stride;
  int64_t pixel_stride;

  static Interleaved InPlace(const Features& map, int64_t image, int channel) {
    return {map.values, map.Start(image, channel), int64_t{map.width} * map.channels, map.channels};
  }
};

// Consecutive elements of an output.
struct Destination {
  void* values;
  DType dtype;
  int64_t start;

  [[gnu::always_inline]] void Set(int64_t offset, float value) const {
    if (dtype == DType::kFp32) {
      static_cast<float*>(values)[start + offset] = value;
      return;
    }
    VisitFloatType(dtype, [&]<class T>(T) { static_cast<T*>(values)[start + offset] = Narrow<T>(value); });
  }

  void Clear(int64_t count) const {
    std::memset(static_cast<std::byte*>(values) + start * SizeOf(dtype), 0, count * SizeOf(dtype));
  }
};

// Copies a window of channels-first features, from `channel` on, into a tile of kTileChannels floats a pixel.
Interleaved FillTile(const Features& map, int64_t image, int channel, const Window& window, float* tile);

// Pools the first `channels`, at most kMaxInterleavedChannels. Each pixel must have at least kTileChannels to read.
void PoolInterleaved(const Interleaved& pixels, int channels, const TapTable& table, const Destination& pooled);

// Pools one channel of any layout and type where it lies.
void PoolPlane(const Features& map, int64_t image, int channel, const TapTable& table, const Destination& pooled);

}  // namespace aftermath::roi
