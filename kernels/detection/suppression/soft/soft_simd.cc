// Soft-NMS on the CPU, with vectors across a leaf.
#include <algorithm>
#include <array>
#include <bit>
#include <ranges>
#include <span>
#include <type_traits>

#include "kernels/detection/suppression/cpu/ranking.h"
#include "kernels/detection/suppression/soft/soft_scene.h"
#include "kernels/detection/tuning.h"
#include "kernels/primitives/checkpoints.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/detection/suppression/soft/soft_simd.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/detection/suppression/scene/batches-inl.h"
#include "kernels/detection/suppression/scene/search-inl.h"
#include "kernels/primitives/resampling-inl.h"
#include "kernels/primitives/team.h"

HWY_BEFORE_NAMESPACE();
namespace aftermath::detection::HWY_NAMESPACE {
namespace {

// Decay::Apply, on vectors.
void LowerWholeLeaf(const SoftScene& soft, const AxisBox& box, int leaf, uint32_t lanes) {
  const NodeFloats d;
  const Metric& metric = soft.scene.rules.metric;
  const float* min_scores = soft.min_scores + leaf * kFanout;
  float* scores = soft.scores + leaf * kFanout;
  const std::array overlaps = OverlapsWithLeaf(box, soft.scene.placed<AxisBox>() + leaf * kFanout, metric);
  const bool gaussian = soft.decay.kind == SoftNms::kGaussian;
  const auto sigma = hn::Set(d, soft.decay.sigma);
  for (size_t i = 0; i < kFanout; i += hn::Lanes(d)) {
    const auto overlap = hn::LoadU(d, &overlaps[i]);
    const auto met = hn::And(MaskOf(d, lanes, i), hn::Gt(overlap, hn::Set(d, metric.lowest_threshold)));
    const auto weight =
        gaussian ? aftermath::HWY_NAMESPACE::FloatExpLanes(d, hn::Div(hn::Neg(hn::Mul(overlap, overlap)), sigma))
                 : hn::Sub(hn::Set(d, 1), overlap);
    const auto score = hn::LoadU(d, scores + i);
    const auto lowered = hn::Mul(score, weight);
    const auto left = hn::IfThenElse(hn::Ge(lowered, hn::LoadU(d, min_scores + i)), lowered, hn::Set(d, kGone));
    hn::StoreU(hn::IfThenElse(met, left, score), d, scores + i);
  }
}

struct VectorLanes : OneThread, VectorSearch {
  static uint32_t Remaining(const float* scores, uint32_t lanes) {
    const NodeFloats d;
    return lanes & EntriesWhere(d, [&](size_t i) { return hn::Gt(hn::LoadU(d, scores + i), hn::Set(d, kGone)); });
  }

  template <class Box>
  static void Lower(const SoftScene& soft, const Box& box, int leaf, uint32_t lanes) {
    if constexpr (std::is_same_v<Box, AxisBox>) {
      if (std::popcount(lanes) >= tuning::cpu_soft_lanes_for_whole_leaves()) {
        return LowerWholeLeaf(soft, box, leaf, lanes);
      }
    }
    for (; lanes != 0; lanes &= lanes - 1) LowerScore(soft, box, leaf * kFanout + LowestBit(lanes));
  }

  static Word64 Best(const float* scores, const int* ranks, uint32_t lanes) {
    const NodeFloats d;
    auto highest = hn::Zero(d);
    for (size_t i = 0; i < kFanout; i += hn::Lanes(d)) {
      highest = hn::Max(highest, hn::IfThenElseZero(MaskOf(d, lanes, i), hn::LoadU(d, scores + i)));
    }
    highest = hn::MaxOfLanes(d, highest);
    if (hn::GetLane(highest) == kGone) return 0;
    int rank = INT32_MAX;
    lanes &= EntriesWhere(d, [&](size_t i) { return hn::Eq(hn::LoadU(d, scores + i), highest); });
    for (; lanes != 0; lanes &= lanes - 1) rank = Min(rank, ranks[LowestBit(lanes)]);
    return BracketEntry(hn::GetLane(highest), rank);
  }
};

template <class Box>
[[gnu::flatten]] int TakeAll(const Task& task, const SoftScene& soft, int image, SlotRange slots,
                             const CpuContext& context) {
  constexpr int kLeavesBetweenChecks = 1024;
  const SoftImage<Box, VectorLanes> candidates(soft, task.rules, image, slots);
  Key* keys = task.candidates.Of(image);
  int kept = 0;
  Checkpoints checkpoints(context);
  // Slots that have not entered count as gone.
  const auto take = [&](const auto& entering) {
    for (const int slot : entering) {
      soft.Enter<NonAtomic>(task, image, slots, slot);
      checkpoints.Spend(1);
    }
    while (!candidates.Finished(kept)) {
      context.Check();
      for (int leaves = 0; leaves < kLeavesBetweenChecks && !candidates.Finished(kept);)
        leaves += candidates.Step(keys, kept);
    }
  };
  // A cap ties each box to all the others.
  const bool capped = task.rules.max_kept < slots.end - slots.begin || task.rules.max_per_class != kNoLimit;
  if (capped || !IsWorthBatching(slots)) {
    take(std::views::iota(slots.begin, slots.end));
    return kept;
  }
  const auto always = [](int /*slot*/, int /*other*/) { return true; };
  ForEachBatch(soft.scene, slots, context, always, [&](std::span<const int> batch) {
    // A short loop has many misses in flight.
    for (const int slot : batch) {
      __builtin_prefetch(soft.keys + soft.scene.ranks[slot]);
      __builtin_prefetch(soft.scene.slots + soft.scene.ranks[slot]);
    }
    take(batch);
  });
  Ranking(task.source, image, std::span(keys, kept)).SortAll();
  return kept;
}

void SoftSuppress(const Task& task, const SoftScene& soft, const int* first, int* kept, const CpuContext& context) {
  const int padded = RoundUp(soft.scene.size, kFanout);
  std::fill_n(soft.brackets, soft.bracket_nodes, 0);
  // Vectors read the whole of a leaf, where later images' slots may lie.
  std::fill_n(soft.scores, padded, kGone);
  std::fill_n(soft.min_scores, padded, kGone);
  for (int image = 0; image < task.images; ++image) {
    const SlotRange slots{first[image], first[image + 1]};
    kept[image] = task.source.oriented() ? TakeAll<OrientedBox>(task, soft, image, slots, context)
                                         : TakeAll<AxisBox>(task, soft, image, slots, context);
  }
}

}  // namespace
}  // namespace aftermath::detection::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aftermath::detection {

HWY_EXPORT(SoftSuppress);

void SoftSuppressOnCpu(const Task& task, const SoftScene& soft, const int* first, int* kept,
                       const CpuContext& context) {
  HWY_DYNAMIC_DISPATCH(SoftSuppress)(task, soft, first, kept, context);
}

}  // namespace aftermath::detection
#endif
