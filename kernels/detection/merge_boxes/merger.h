// The steps that both methods share, for one item each, and greedy merging.
//
// Candidates are sorted, and a candidate's place is its rank. A method puts them in clusters, each known by the rank of
// its best member, its leader. The clusters are then sorted into the rows of the result.
#pragma once

#include <cstdint>

#include "kernels/detection/merge_boxes/candidates.h"
#include "kernels/detection/suppression/scene/scene.h"

namespace aftermath::merge_boxes {

struct Outputs {
  int* counts;
  AxisBox* boxes;
  float* scores;
  int* classes;
  int* indices;
  int* merged_into;
};

struct Merger {
  static constexpr int kNoCluster = -1;

  CandidateReader reader;
  bool class_agnostic;
  detection::Scene scene;
  Outputs out;

  Candidate* candidates;  // By input row.
  Word64* keys;           // By rank: the score and the input row.
  int* leaders;           // By rank, or kNoCluster.
  AxisBox* joined;        // By leader.
  int* rows;              // By leader.
  Word64* clusters;       // Each one's score and leader. Once sorted they are by row, and then ScoreKey::kNone.

  [[nodiscard]] AFTERMATH_HD int size() const { return reader.size; }
  [[nodiscard]] AFTERMATH_HD bool TakesPart(int rank) const { return keys[rank] != ScoreKey::kNone; }
  [[nodiscard]] AFTERMATH_HD const Candidate& Ranked(int rank) const {
    return candidates[ScoreKey::Number(keys[rank])];
  }

  AFTERMATH_HD void Read(int row) const {
    keys[row] = reader.Read(row, candidates[row]);
    out.merged_into[row] = kNoCluster;
  }

  // Once the keys are sorted. `shape` makes the box to be indexed from the candidate's.
  template <class Shape>
  AFTERMATH_HD void EnterScene(int rank, const Shape& shape) const {
    scene.groups[rank] = detection::kNoGroup;
    leaders[rank] = kNoCluster;
    if (!TakesPart(rank)) return;
    const Candidate& candidate = Ranked(rank);
    scene.groups[rank] = class_agnostic ? 0 : candidate.label;
    scene.upright()[rank] = shape(candidate.box);
  }

  // Greedy merging, once the scene's keepers are known. A keeper comes first, and then its claims by rank. As in SAHI,
  // one that no longer matches the grown box is dropped. Returns the key of a new cluster, or ScoreKey::kNone.
  [[nodiscard]] AFTERMATH_HD Word64 JoinKeeper(int rank) const {
    const int keeper = scene.keepers[rank];
    const AxisBox box = scene.upright()[rank];
    if (keeper == rank) {
      leaders[rank] = rank;
      joined[rank] = box;
      return ScoreKey::Of(ScoreKey::Score(keys[rank]), rank);
    }
    const AxisBox grown = joined[keeper];
    if (AnyOverlap(grown, box, scene.rules.metric) > scene.rules.metric.lowest_threshold) {
      leaders[rank] = keeper;
      joined[keeper] = {Min(grown.x1, box.x1), Min(grown.y1, box.y1), Max(grown.x2, box.x2), Max(grown.y2, box.y2)};
    }
    return ScoreKey::kNone;
  }

  AFTERMATH_HD void WriteCount(int count) const {
    *out.counts = count;
    reader.report->SetRows(0, count);
  }

  AFTERMATH_HD void WriteRow(int row) const {
    const int leader = ScoreKey::Number(clusters[row]);
    rows[leader] = row;
    out.boxes[row] = joined[leader];
    out.scores[row] = ScoreKey::Score(clusters[row]);
    out.classes[row] = Ranked(leader).label;
    out.indices[row] = ScoreKey::Number(keys[leader]);
  }

  // Once all the rows are written.
  AFTERMATH_HD void WriteMember(int rank) const {
    if (leaders[rank] != kNoCluster) out.merged_into[ScoreKey::Number(keys[rank])] = rows[leaders[rank]];
  }
};

}  // namespace aftermath::merge_boxes
