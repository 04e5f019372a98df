// The boxes of a request, each read once and checked, and the order in which they are taken.
#pragma once

#include <cstdint>

#include "kernels/core/element.h"
#include "kernels/core/report.h"
#include "kernels/detection/boxes/geometry.h"
#include "kernels/primitives/bits.h"
#include "kernels/primitives/team.h"

namespace aftermath::merge_boxes {

using detection::AxisBox;

enum class FaultKind : uint8_t { kBoxCount, kBoxCountSum, kOffset, kScore, kLabel, kBox, kTooDense };

// A score above a number that is inverted, so that descending keys have the best first and then the lowest number.
struct ScoreKey {
  static constexpr Word64 kNone = 0;  // Below that of any score.

  static AFTERMATH_HD Word64 Of(float score, int number) {
    return Word64{OrderedBits(score)} << 32 | ~static_cast<uint32_t>(number);
  }
  static AFTERMATH_HD uint32_t ScoreBits(Word64 key) { return static_cast<uint32_t>(key >> 32); }
  static AFTERMATH_HD float Score(Word64 key) { return FromOrderedBits(ScoreBits(key)); }
  static AFTERMATH_HD int Number(Word64 key) { return static_cast<int>(~static_cast<uint32_t>(key)); }
};

struct Candidate {
  AxisBox box;  // In the image, with its corners sorted.
  int label;
  int source;  // Its tile or model.
};

// Descending keys. With `candidates`, which the keys' numbers index, equal scores go by their corners first. The
// result then does not depend on the order of the tiles.
struct BestFirst {
  const Candidate* candidates = nullptr;

  AFTERMATH_HD bool operator()(Word64 a, Word64 b) const {
    if (candidates == nullptr || ScoreKey::ScoreBits(a) != ScoreKey::ScoreBits(b) || a == ScoreKey::kNone) return a > b;
    const AxisBox first = candidates[ScoreKey::Number(a)].box;
    const AxisBox second = candidates[ScoreKey::Number(b)].box;
    if (first.x1 != second.x1) return first.x1 < second.x1;
    if (first.y1 != second.y1) return first.y1 < second.y1;
    if (first.x2 != second.x2) return first.x2 < second.x2;
    return first.y2 != second.y2 ? first.y2 < second.y2 : a > b;
  }
};

struct CandidateReader {
  int size;             // The input's rows, with any padding.
  int sources;          // Tiles or models.
  int rows_per_source;  // Or kRagged.
  AnyArray boxes;
  AnyArray scores;
  AnyArray labels;
  AnyArray box_counts;
  AnyArray offsets;
  float score_threshold;    // NaN for none, since no score is at or below that.
  bool scores_are_weights;  // So they must be finite and not negative.
  const float* weights;     // Of each source, or null.
  int* ends;                // The row after each source's last box.
  Report* report;

  static constexpr int kRagged = -1;

  [[nodiscard]] AFTERMATH_HD float WeightOf(int source) const { return weights != nullptr ? weights[source] : 1; }

  // The first step. Whatever the counts, `ends` ascends and stays within the rows.
  template <class Team>
  AFTERMATH_HD void ReadCounts() const {
    const bool ragged = rows_per_source == kRagged;
    const int most = ragged ? size : rows_per_source;
    const auto count_of = [&](int source) -> int64_t {
      const int64_t count = box_counts ? box_counts.Integer(source) : most;
      if (count >= 0 && count <= most) return count;
      report->Fail(FaultKind::kBoxCount, source);
      return 0;
    };
    const int64_t sum = Scan<Team>(sources, count_of, [&](int source, int64_t before, int64_t own) {
      ends[source] = static_cast<int>(Min<int64_t>((ragged ? before : int64_t{source} * most) + own, size));
    });
    if (ragged && sum != size && Team::Index() == 0)
      report->Fail(FaultKind::kBoxCountSum, Min(sum, kSaturatedSize - 1));
  }

  // Returns the row's key, which is ScoreKey::kNone if it takes no part.
  AFTERMATH_HD Word64 Read(int row, Candidate& candidate) const {
    const int source = rows_per_source == kRagged ? PartitionPoint(sources, [&](int i) { return ends[i] <= row; })
                                                  : row / rows_per_source;
    if (source == sources || row >= ends[source]) return ScoreKey::kNone;
    const float score = scores.Float(row);
    if (score <= score_threshold) return ScoreKey::kNone;
    const float weighted = score * WeightOf(source);
    const int64_t label = labels ? labels.Integer(row) : 0;
    bool valid = true;
    const auto require = [&](bool holds, FaultKind kind, int64_t position) {
      if (!holds) report->Fail(kind, position);
      valid = valid && holds;
    };
    require(scores_are_weights ? score >= 0 && IsFinite(weighted) : !IsNan(score), FaultKind::kScore, row);
    require(label >= 0 && label <= INT32_MAX, FaultKind::kLabel, row);
    float corners[4];
    AFTERMATH_UNROLL(2)
    for (int axis = 0; axis < 2; ++axis) {
      const float offset = Offset(int64_t{2} * source + axis);
      require(IsFinite(offset), FaultKind::kOffset, int64_t{2} * source + axis);
      AFTERMATH_UNROLL(2)
      for (int i = axis; i < 4; i += 2) {
        corners[i] = boxes.Float(int64_t{4} * row + i) + offset;
        require(IsFinite(corners[i]), FaultKind::kBox, int64_t{4} * row + i);
      }
    }
    candidate = {{Min(corners[0], corners[2]), Min(corners[1], corners[3]), Max(corners[0], corners[2]),
                  Max(corners[1], corners[3])},
                 static_cast<int>(label),
                 source};
    return valid ? ScoreKey::Of(weighted, row) : ScoreKey::kNone;
  }

 private:
  [[nodiscard]] AFTERMATH_HD float Offset(int64_t position) const {
    if (!offsets) return 0;
    return IsFloat(offsets.dtype) ? offsets.Float(position) : static_cast<float>(offsets.Integer(position));
  }
};

}  // namespace aftermath::merge_boxes
