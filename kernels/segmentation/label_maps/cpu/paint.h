// The CPU's back end of contest.h. A task takes a band of rows of quads. It holds two rows of the small maps at a time,
// as saturated FP32 planes, so the input is read once and the rest of the work stays in the cache.
#pragma once

#include <cstdint>
#include <functional>

#include "kernels/core/cpu_context.h"
#include "kernels/core/workspace.h"
#include "kernels/primitives/per_thread.h"
#include "kernels/segmentation/label_maps/contest.h"

namespace aftermath::label_maps {

inline constexpr int kMostLanes = 16;

// The distance between the slots of a held row, which has room for a vector after its last cell.
inline int64_t RowStride(int width) { return RoundUp(width, kMostLanes) + kMostLanes; }

// One thread's memory.
struct BandScratch {
  BandScratch(Carver& carver, const Contest& contest);

  float* rows[2];        // [channels, RowStride]
  int32_t* winners;      // [RowStride]: the slot that decides the quad, or kNoSlot.
  uint32_t* candidates;  // [words, RowStride]: a bit for each slot.
  int32_t* tap_cells;    // For each pixel of a row that has a sample, and for a vector after them.
  float* tap_fractions;
  float* vectors;   // [channels, 2, kMostLanes]: what one pass over the slots leaves for the next.
  int32_t* listed;  // [channels]: the slots that those are of.
  QueryTally* tallies;
};

// Writes row `y` of each of an image's slots to `row`, saturated, and reports NaNs.
using MakeRow = std::function<void(int image, int y, float* row, int thread)>;

class CpuPainter {
 public:
  CpuPainter(Carver& carver, const Contest& contest, int threads);

  // How many threads can work at once.
  static int64_t Threads(const Contest& contest, int threads);

  void Paint(const MakeRow& make_row, const CpuContext& context) const;

 private:
  const Contest& contest_;
  int band_rows_;
  ImageSampler* samplers_;
  PerThread<BandScratch, Contest> scratch_;
};

// MakeRow for maps that are given. Without `contenders`, the slots are the first channels.
void CopyRow(const SmallMaps& maps, int image, int y, const Contender* contenders, int slots, float* row,
             Report& report);

struct Band {
  const Contest& contest;
  const MakeRow& make_row;
  const CpuContext& context;
  BandScratch scratch;
  ImageSampler sampler;
  int image;
  int first_row;
  int end_row;
  int thread;
};

void PaintBand(const Band& band);

}  // namespace aftermath::label_maps
