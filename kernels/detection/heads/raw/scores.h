// The definition of how a raw head gives scored candidates, for both devices.
//
// A scan compares the elements as they are stored, before any activation or dequantisation, with a *gate*: the range of
// values that are valid and cannot pass. Only an anchor with an element outside the gate is scored. Where a head has an
// objectness the gate is on that alone, so the classes of other anchors are never read.
#pragma once

#include <cmath>

#include "kernels/detection/heads/raw/branch.h"

namespace aftermath::detection {

struct Gate {
  SkippedValues floats;
  uint32_t first_byte;  // Counting on from this wraps round, which serves signed bytes too.
  uint32_t bytes;

  [[nodiscard]] AFTERMATH_HD bool is_empty() const { return floats.width_bits == 0 && bytes == 0; }

  template <class T>
  [[nodiscard]] AFTERMATH_HD bool Skips(T element) const {
    if constexpr (sizeof(T) == 1) {
      return ((static_cast<uint8_t>(element) - first_byte) & UINT8_MAX) < bytes;
    } else {
      return floats.Contain(Widen(element), 1);
    }
  }
};

// The unit of a scan: one slot of some neighbouring cells.
struct ScanTile {
  int image;
  int part;
  int slot;
  int first_cell;
  int cells;
};

// The values that rank an anchor's classes: their logits, or their probabilities times the objectness.
struct ClassValues {
  Row row;
  ValueRange valid;
  float multiplier;
  bool are_logits;
  int count;
  int excluded;  // A class that is never offered, or -1.
  Report* report;

  // Minus infinity for padding, and for a value that it reports as a fault.
  [[nodiscard]] AFTERMATH_HD float Checked(int label) const {
    const float channel = row[label];
    if (valid.Contains(channel)) return channel * multiplier;
    if (are_logits || IsNan(channel)) {
      report->Fail(FaultKind::kScore, row.FaultPosition(label));
    } else if (!IsPadding(channel)) {
      report->Fail(FaultKind::kNotProbability, row.FaultPosition(label));
    }
    return -INFINITY;
  }

  AFTERMATH_HD float operator[](int label) const { return label == excluded ? -INFINITY : Checked(label); }
};

struct RawScores {
  Branch classes;
  Branch objectness;
  Gate gates[kMaxLevels];  // For each part of gated().
  int first_gated;         // The channels of gated() that are compared.
  int gated_channels;
  Levels levels;
  int anchors;
  int channels;  // Of `classes`.
  int labels;    // The classes that an end-to-end head may name.
  int excluded;  // The channel of the background, or -1.
  int highest_anchor;
  float min_value;  // No lower class value can pass. For a softmax it counts from the anchor's highest.
  ValueRange valid;
  Scoring scoring;
  Activation activation;
  bool multi_label;
  bool levels_are_classes;

  [[nodiscard]] AFTERMATH_HD const Branch& gated() const {
    return scoring == Scoring::kTimesObjectness ? objectness : classes;
  }

  [[nodiscard]] AFTERMATH_HD int TilesPerImage(int tile_cells) const {
    int tiles = 0;
    for (int i = 0; i < gated().count; ++i) tiles += TilesOf(gated().parts[i], tile_cells);
    return tiles;
  }

  [[nodiscard]] AFTERMATH_HD ScanTile TileAt(int image, int index, int tile_cells) const {
    int i = 0;
    for (; index >= TilesOf(gated().parts[i], tile_cells); ++i) index -= TilesOf(gated().parts[i], tile_cells);
    const Part& part = gated().parts[i];
    const int first_cell = index / part.slots * tile_cells;
    return {image, i, index % part.slots, first_cell, Min(tile_cells, part.cells - first_cell)};
  }

  // The position of the tile's first gated element.
  [[nodiscard]] AFTERMATH_HD int StartOf(const ScanTile& tile) const {
    const Part& part = gated().parts[tile.part];
    return part.Position(tile.image, tile.first_cell, tile.slot) + first_gated * part.channel_stride;
  }

  [[nodiscard]] AFTERMATH_HD Anchor AnchorOf(const ScanTile& tile, int cell) const {
    return {tile.image, gated().AnchorAt(gated().parts[tile.part], tile.first_cell + cell, tile.slot)};
  }

  // For CheckLogits.
  [[nodiscard]] AFTERMATH_HD bool has_logits() const { return activation != Activation::kNone; }
  [[nodiscard]] AFTERMATH_HD int score_channels() const { return channels; }
  [[nodiscard]] AFTERMATH_HD float Channel(Anchor anchor, int label) const { return classes[anchor][label]; }
  [[nodiscard]] AFTERMATH_HD int64_t Position(Anchor anchor, int label) const {
    return classes[anchor].FaultPosition(label);
  }

  // Appends the candidates of an anchor that the gate let through. `lanes` are the threads that share its classes:
  //
  // - Load(values) comes first.
  // - FindBest() gives their ArgMax, and SumTerms(highest) the sum of their softmax terms in fixed point.
  // - AppendEach(lowest, offer) appends offer(label, value) for each value from `lowest` up, and AppendOne just one.
  template <class Lanes>
  AFTERMATH_HD void Select(const Task& task, Anchor anchor, Lanes& lanes) const {
    const float factor = objectness ? ValuesOf(task, objectness[anchor], 1).Checked(0) : 1;
    if (factor == -INFINITY && !has_logits()) return;
    const ClassValues values = ValuesOf(task, classes[anchor], has_logits() ? 1 : factor);
    lanes.Load(values);
    if (activation == Activation::kSoftmax) return SelectSoftmax(task, anchor, values, lanes);

    const auto offer = [&](int label, float value) { return Offer(task, anchor, label, ScoreOf(value, factor)); };
    if (multi_label) return lanes.AppendEach(min_value, offer);
    const ArgMax best = lanes.FindBest();
    if (best.value >= min_value) {
      lanes.AppendOne(offer(scoring == Scoring::kChosenClass ? ChosenClass(task, values.row) : best.index, best.value));
    }
  }

 private:
  static AFTERMATH_HD int TilesOf(const Part& part, int tile_cells) {
    return CeilDiv(part.cells, tile_cells) * part.slots;
  }

  [[nodiscard]] AFTERMATH_HD ClassValues ValuesOf(const Task& task, const Row& row, float multiplier) const {
    return {row, valid, multiplier, has_logits(), channels, excluded, task.report};
  }

  [[nodiscard]] AFTERMATH_HD float ScoreOf(float value, float factor) const {
    if (has_logits()) value = objectness ? Sigmoid(value) * Sigmoid(factor) : Sigmoid(value);
    return scoring == Scoring::kRootWithCenterness ? sqrtf(value) : value;
  }

  template <class Lanes>
  AFTERMATH_HD void SelectSoftmax(const Task& task, Anchor anchor, const ClassValues& values, Lanes& lanes) const {
    const ArgMax best = lanes.FindBest();
    const float background = excluded >= 0 ? values.Checked(excluded) : -INFINITY;
    const float highest = Max(best.value, background);
    if (highest == -INFINITY) return task.report->Fail(FaultKind::kScore, values.row.FaultPosition(0));
    if (best.value < highest + min_value) return;
    const float total =
        static_cast<float>(lanes.SumTerms(highest) + InFixedPoint(Exp(background - highest))) / kFixedOne;
    const auto offer = [&](int label, float value) { return Offer(task, anchor, label, Exp(value - highest) / total); };
    multi_label ? lanes.AppendEach(highest + min_value, offer) : lanes.AppendOne(offer(best.index, best.value));
  }

  // -1 after a fault. A quantised class is only near a whole number.
  [[nodiscard]] AFTERMATH_HD int ChosenClass(const Task& task, const Row& row) const {
    const double label = IsQuantised(row.part.values.dtype) ? rintf(row[1]) : row[1];
    if (label >= 0 && label < labels && label == trunc(label)) return static_cast<int>(label);
    task.report->Fail(FaultKind::kLabel, row.FaultPosition(1));
    return -1;
  }

  [[nodiscard]] AFTERMATH_HD ScoredCandidate Offer(const Task& task, Anchor anchor, int label, float score) const {
    if (label == excluded || label < 0) return {};
    Candidate candidate{anchor.image, label, anchor.index};
    const int64_t original_index = task.source.OriginalIndex(candidate);
    if (levels_are_classes) candidate.label = levels.Of(original_index);
    if (!task.filter.Passes(score, candidate.label)) return {};
    if (original_index >= 0 && original_index <= highest_anchor) return {candidate, score, true};
    task.report->Fail(FaultKind::kAnchor, task.source.FirstBox(anchor.image) + anchor.index);
    return {};
  }
};

// The task as selection sees it. A candidate's box is made and checked later.
inline Task WithoutBoxes(Task task) {
  task.source.boxes.values = {};
  task.source.format = BoxFormat::kXyxy;
  return task;
}

}  // namespace aftermath::detection
