// The GPU's back end of contest.h.
#pragma once

#include <cstdint>

#include "kernels/core/cuda_context.h"
#include "kernels/core/workspace.h"
#include "kernels/segmentation/label_maps/contest.h"
#include "kernels/segmentation/tuning.h"

namespace aftermath::label_maps {

// What the search for candidates leaves for painting.
struct Quads {
  Quads(Carver& carver, const Contest& contest)
      : words(CeilDiv(contest.maps.channels, kSlotsPerWord)),
        samplers(carver.Take<ImageSampler>(contest.images)),
        winners(carver.Take<int32_t>(Product({contest.images, contest.maps.cells()}))),
        candidates(carver.Take<uint32_t>(Product({contest.images, words, contest.maps.cells()}))) {}

  int words;
  ImageSampler* samplers;  // [images]
  int32_t* winners;        // [images, cells]: the slot that decides the quad, or kNoSlot.
  uint32_t* candidates;    // [images, words, cells]: a bit for each slot.
};

// The tiles of the batch's canvases, one for each block, in rounds that stay short even if no quad is decided.
struct Tiles {
  static constexpr int kWidth = 128;
  static constexpr int kThreadsDown = 2;

  // How many pixels of a column one thread takes. A query's sample costs an exponential.
  static AFTERMATH_HD constexpr int RowsPerThread(Rule rule) { return rule == Rule::kQueries ? 4 : 8; }

  explicit Tiles(const Contest& contest)
      : height(kThreadsDown * RowsPerThread(contest.rule)),
        across(CeilDiv(contest.canvas.width, kWidth)),
        per_image(across * CeilDiv(contest.canvas.height, height)),
        count(int64_t{contest.images} * per_image),
        per_round(Max<int64_t>(tuning::label_maps_samples_per_round() / kWidth / height / Max(contest.maps.channels, 1),
                               1)) {}

  [[nodiscard]] int rounds() const { return static_cast<int>(Max<int64_t>(CeilDiv(count, per_round), 1)); }

  int height;
  int across;
  int per_image;
  int64_t count;
  int64_t per_round;
};

// Also sets each image up, and zeroes its areas. Comes once, before the first round of painting.
void EnqueueFindCandidates(const Contest& contest, const Quads& quads, const CudaContext& context);
void EnqueuePaint(const Contest& contest, const Quads& quads, int round, const CudaContext& context);

}  // namespace aftermath::label_maps
