// The vector loops with which the CPU reads a raw head.
#pragma once

#include "kernels/detection/heads/raw/scores.h"
#include "kernels/detection/selection/appender.h"

namespace aftermath::detection {

// Of bytes; wider elements get fewer. A channel of a tile is then long enough for the hardware prefetcher.
inline constexpr int kMaxTileCells = 8192;

// Appends the tile's candidates. `class_buffer` has room for an anchor's classes, padded to a multiple of 16.
void SelectInTile(const Task& task, const RawScores& scores, const ScanTile& tile, float* class_buffer,
                  Appender& appender);

}  // namespace aftermath::detection
