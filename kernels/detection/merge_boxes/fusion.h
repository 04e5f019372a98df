// Weighted box fusion. Each box in turn joins the cluster whose box it overlaps most, and so moves that box.
//
// The index holds boxes that never move, yet it finds the clusters. A box's reach is a rectangle that holds the centre
// of any box that it can match. A cluster's centre lies between its last member's and its own earlier one, so it is
// within that member's reach. Therefore:
// - A box need only try the clusters whose last members' reaches meet its own.
// - Two boxes that could join the same cluster have reaches that meet. So a box may be fused as soon as the better ones
//   that it meets have been, and the answer is that of taking all boxes in turn.
#pragma once

#include <cstdint>

#include "kernels/detection/merge_boxes/merger.h"

namespace aftermath::merge_boxes {

enum class FusedScore : uint8_t { kAvg, kMax, kBoxAndModelAvg, kAbsentModelAwareAvg };

// A cluster as it was when one box had joined it. It is never changed: the next member makes a new one.
struct Cluster {
  static constexpr int kNoSlot = -1;

  AxisBox box;
  double corner_sums[4];  // Times the scores.
  double score_sum;
  double weight_sum;
  double model_weight_sum;  // With each model counted once.
  int size;
  int leader;
  int source;    // Of the last member.
  int previous;  // The slot of the member before it.
};

struct Fusion {
  // What Scene::claims says of the cluster in a slot, once that is not Scene::kUndecided.
  static constexpr int kCurrent = 0;
  static constexpr int kOutgrown = 1;
  // Boxes that meet are fused one after another, so each such pair counts as this many tests.
  static constexpr int kTestsPerPair = 64;

  float threshold;
  FusedScore rule;
  bool allows_overflow;
  double total_weight;
  float largest_weight;
  Cluster* by_slot;

  // Boxes with an IoU above t have centres less than (1 / t - 1) / 2 times either one's size apart.
  [[nodiscard]] AFTERMATH_HD AxisBox Reach(const AxisBox& box) const {
    if (!(Area(box, 0) > 0)) return {};
    const auto edge = [&](double low, double high, int side) {
      constexpr double kRounding = 0x1p-20;
      const double reach = (high - low) * (1.0 / threshold - 1 + 16 * kRounding / threshold) / 2;
      return Bounded((low + high) / 2 + side * (reach + kRounding * (fabs(low) + fabs(high))));
    };
    return {edge(box.x1, box.x2, -1), edge(box.y1, box.y2, -1), edge(box.x1, box.x2, 1), edge(box.y1, box.y2, 1)};
  }

  // All of `Lanes` call it, once the better boxes that this one meets are fused. Returns whether this lane wrote the
  // new cluster, and so must mark it kCurrent.
  template <class Search, class Lanes, class Atomics>
  [[nodiscard]] AFTERMATH_HD bool Fuse(const Merger& merger, int rank) const {
    const detection::Scene& scene = merger.scene;
    const int slot = scene.slots[rank];
    const Candidate candidate = merger.Ranked(rank);
    const AxisBox reach = scene.placed<AxisBox>()[slot];
    const uint32_t own_lanes = Lanes::Size() == 1 ? ~0U : 1U << Lanes::Index();
    Word64 best = ScoreKey::kNone;
    int best_slot = Cluster::kNoSlot;
    scene.VisitNear<Search>(slot, [&](int leaf, uint32_t lanes) {
      for (lanes &= own_lanes; lanes != 0; lanes &= lanes - 1) {
        const int other = leaf * detection::kFanout + LowestBit(lanes);
        if (scene.ranks[other] >= rank || Atomics::Load(scene.claims[other]) != kCurrent) continue;
        if (const Word64 match = Match(by_slot[other], candidate.box, reach); match > best) {
          best = match;
          best_slot = other;
        }
      }
      return true;
    });
    const Word64 overall = Lanes::Largest(best);
    if (overall == ScoreKey::kNone ? Lanes::Index() != 0 : best != overall) return false;
    by_slot[slot] = Joined(merger, best_slot, rank, candidate);
    merger.leaders[rank] = by_slot[slot].leader;
    if (best_slot != Cluster::kNoSlot) Atomics::StoreMax(scene.claims[best_slot], int{kOutgrown});
    return true;
  }

  // Once all boxes are fused. Returns the key of the cluster that ended in this slot, or ScoreKey::kNone.
  [[nodiscard]] AFTERMATH_HD Word64 Finish(const Merger& merger, int slot) const {
    if (merger.scene.claims[slot] != kCurrent) return ScoreKey::kNone;
    const Cluster& cluster = by_slot[slot];
    merger.joined[cluster.leader] = cluster.box;
    return ScoreKey::Of(static_cast<float>(Score(merger, cluster)), cluster.leader);
  }

 private:
  // Keeps the area of a reach finite.
  static AFTERMATH_HD float Bounded(double coordinate) {
    return static_cast<float>(Min(Max(coordinate, -0x1p62), 0x1p62));
  }

  // The larger key is the better match, and of equal ones the older cluster.
  [[nodiscard]] AFTERMATH_HD Word64 Match(const Cluster& cluster, const AxisBox& box, const AxisBox& reach) const {
    const float iou = Overlap(cluster.box, box, {threshold});
    if (!(iou > threshold)) return ScoreKey::kNone;
    // This always holds, unless areas underflow. Then it still keeps boxes that do not meet from sharing a cluster.
    const float x = Bounded((double{cluster.box.x1} + cluster.box.x2) / 2);
    const float y = Bounded((double{cluster.box.y1} + cluster.box.y2) / 2);
    const bool within = x >= reach.x1 && x <= reach.x2 && y >= reach.y1 && y <= reach.y2;
    return within ? ScoreKey::Of(iou, cluster.leader) : ScoreKey::kNone;
  }

  [[nodiscard]] AFTERMATH_HD bool HasSource(int slot, int source) const {
    while (slot != Cluster::kNoSlot && by_slot[slot].source != source) slot = by_slot[slot].previous;
    return slot != Cluster::kNoSlot;
  }

  [[nodiscard]] AFTERMATH_HD Cluster Joined(const Merger& merger, int slot, int rank, const Candidate& member) const {
    const AxisBox& box = member.box;
    Cluster cluster = slot == Cluster::kNoSlot ? Cluster{box, {}, 0, 0, 0, 0, rank, 0, 0} : by_slot[slot];
    const double score = ScoreKey::Score(merger.keys[rank]);
    const float weight = merger.reader.WeightOf(member.source);
    double* sums = cluster.corner_sums;
    sums[0] += score * box.x1;
    sums[1] += score * box.y1;
    sums[2] += score * box.x2;
    sums[3] += score * box.y2;
    cluster.score_sum += score;
    cluster.weight_sum += weight;
    if (rule >= FusedScore::kBoxAndModelAvg && !HasSource(slot, member.source)) cluster.model_weight_sum += weight;
    cluster.size += 1;
    cluster.source = member.source;
    cluster.previous = slot;
    if (cluster.size > 1 && cluster.score_sum > 0) {
      const auto mean = [&](int corner) { return static_cast<float>(sums[corner] / cluster.score_sum); };
      cluster.box = {mean(0), mean(1), mean(2), mean(3)};
    }
    return cluster;
  }

  [[nodiscard]] AFTERMATH_HD double Score(const Merger& merger, const Cluster& cluster) const {
    switch (rule) {
      case FusedScore::kMax:
        return double{ScoreKey::Score(merger.keys[cluster.leader])} / largest_weight;
      case FusedScore::kBoxAndModelAvg:
        return cluster.score_sum / cluster.weight_sum * cluster.model_weight_sum / total_weight;
      case FusedScore::kAbsentModelAwareAvg:
        return cluster.score_sum / (cluster.weight_sum + Max(total_weight - cluster.model_weight_sum, 0.0));
      case FusedScore::kAvg:
        break;
    }
    const int counted = allows_overflow ? cluster.size : Min(cluster.size, merger.reader.sources);
    return cluster.score_sum / cluster.size * counted / total_weight;
  }
};

}  // namespace aftermath::merge_boxes
