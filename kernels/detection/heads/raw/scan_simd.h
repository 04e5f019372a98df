// The vector loops with which the CPU reads a raw head.
#pragma once

#include <vector>

#include "kernels/detection/heads/raw/scores.h"
#include "kernels/detection/selection/appender.h"

namespace aftermath::detection {

// Of bytes; wider elements get fewer. A channel of a tile is then long enough for the hardware prefetcher.
inline constexpr int kMaxTileCells = 8192;

// What one thread's scan writes to.
struct ScanOutput {
  float* class_buffer;  // Room for an anchor's classes, padded to a multiple of 16.
  Appender appender;
  std::vector<float>* scores = nullptr;  // If set, it gets each candidate's.

  [[gnu::always_inline]] void Append(const ScoredCandidate& candidate) {
    appender.Append(candidate);
    if (scores != nullptr && candidate.selected) scores->push_back(candidate.score);
  }
};

// Appends the tile's candidates.
void SelectInTile(const Task& task, const RawScores& scores, const ScanTile& tile, ScanOutput& output);

}  // namespace aftermath::detection
