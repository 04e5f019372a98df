// Footprints for the CPU's vectors: each axis is cut into 256 cells, so that one instruction compares up to 64 of them.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "kernels/detection/suppression/footprint.h"

namespace aftermath::detection {

// The footprints of consecutive boxes.
struct alignas(64) CellBlock {
  static constexpr size_t kSize = 64;
  static constexpr int kAxes = 3;

  std::array<std::array<uint8_t, kSize>, kAxes> low, high;
};

// The same for all the boxes that will be compared.
struct CellScale {
  // Boxes outside `bounds` get the right answers too, only more slowly.
  CellScale(const AxisBox& bounds, const Metric& overlap, bool oriented);

  Metric metric;
  FootprintMargins margins;
  float x_origin, y_origin;
  float x_cells, y_cells;  // For each unit of length.
};

void TakeFootprints(std::span<const AxisBox> boxes, const CellScale& scale, std::vector<CellBlock>& blocks);
void TakeFootprints(std::span<const OrientedBox> boxes, const CellScale& scale, std::vector<CellBlock>& blocks);

// Some of the boxes of consecutive blocks.
struct Matches {
  static constexpr size_t kMostBlocks = 64;

  uint64_t filled;                          // A bit for each word that is not zero.
  std::array<uint64_t, kMostBlocks> words;  // One for each block, with a bit for each of its boxes.
};

// Finds which of the `wanted` footprints of `others` meet the one at `place` of `own`.
using MeetingFinder = void(std::span<const CellBlock> others, const uint64_t* wanted, const CellBlock& own,
                           size_t place, Matches* matches);

// Most searches are so short that choosing the instruction set for each would show.
MeetingFinder* ChooseMeetingFinder();

// Leaves only the matches among `boxes` that `suppressor` overlaps above the lowest threshold. It tests whole blocks,
// so it pays where footprints have ruled out few.
void KeepOverlapping(const AxisBox& suppressor, std::span<const AxisBox> boxes, const Metric& metric, Matches& matches);

}  // namespace aftermath::detection
