// A scene on the CPU.
//
// Going by rank would jump all over the index, so boxes are first tried in the order of their slots. One that no
// undecided better box matches is kept at once, and claims the worse ones that it matches. The few that had to wait are
// then taken by rank. No box searches more than twice, and one that is claimed before its turn never does.
#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <array>
#include <bit>
#include <type_traits>
#include <vector>

#include "kernels/detection/suppression/scene/scene.h"
#include "kernels/detection/tuning.h"
#include "kernels/primitives/checkpoints.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/detection/suppression/scene/scene_simd.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/detection/suppression/scene/neighborhood-inl.h"
#include "kernels/detection/suppression/scene/search-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aftermath::detection::HWY_NAMESPACE {
namespace {

constexpr int kStepsBetweenChecks = 1024;

template <class Box>
[[gnu::flatten]] void FillIndex(const Scene scene, const CpuContext& context) {
  static thread_local const hwy::Sorter sorter;
  constexpr int kAhead = 16;
  static_assert(sizeof(SlotKey) == sizeof(hwy::uint128_t));
  Checkpoints checkpoints(context);
  for (int first = 0; first < scene.size; first += kStepsBetweenChecks) {
    for (int rank = first; rank < std::min(first + kStepsBetweenChecks, scene.size); ++rank) scene.MakeKey<Box>(rank);
    checkpoints.Spend(kStepsBetweenChecks);
  }
  context.Check();
  sorter(reinterpret_cast<hwy::uint128_t*>(scene.keys), scene.size, hwy::SortAscending());
  context.Check();
  SlotRange group{};
  for (int slot = 0; slot < RoundUp(scene.size, kFanout); ++slot) {
    if (slot == group.end && slot < scene.size) group = scene.FindGroup(scene.keys[slot].group());
    if (slot + kAhead < scene.size) {
      __builtin_prefetch(scene.ranked<Box>() + scene.keys[slot + kAhead].rank());
      __builtin_prefetch(scene.slots + scene.keys[slot + kAhead].rank());
    }
    scene.Place<Box>(slot, group);
    checkpoints.Spend(1);
  }
  for (int level = 1; level < scene.index.levels; ++level) {
    for (int entry = 0; entry < scene.index.entries[level]; ++entry) scene.index.Bound(level, entry);
  }
}

[[gnu::flatten]] void CountTests(const Scene& scene, const CpuContext& context) {
  SceneTotals& totals = *scene.totals;
  for (int leaf = 0; leaf * kFanout < totals.boxes && !scene.too_dense(); ++leaf) {
    totals.leaf_tests += scene.LeafTests<VectorSearch>(leaf);
    if (leaf % kStepsBetweenChecks == 0) context.Check();
  }
  if (!scene.counts_near_pairs()) return;
  Neighborhood neighborhood;
  for (int slot = 0; slot < totals.boxes && !scene.too_dense(); ++slot) {
    if (slot % kStepsBetweenChecks == 0) context.Check();
    if (slot % kFanout == 0) neighborhood.Gather(scene, slot / kFanout);
    if (!neighborhood.Covers(slot)) {
      totals.near_pairs += scene.NearPairs<VectorSearch>(slot);
      continue;
    }
    neighborhood.VisitNear(slot, [&](int other) {
      totals.near_pairs += other > slot ? 1 : 0;
      return true;
    });
  }
}

void Index(const Scene& scene, const CpuContext& context) {
  *scene.totals = {};
  scene.rules.oriented ? FillIndex<OrientedBox>(scene, context) : FillIndex<AxisBox>(scene, context);
  CountTests(scene, context);
}

template <class Box>
class Resolver {
 public:
  Resolver(const Scene& scene, const CpuContext& context) : scene_(scene), context_(context) {}

  void Run() {
    const int boxes = scene_.totals->boxes;
    const bool all_claim = scene_.rules.suppressed_still_suppress;
    std::vector<bool> tried(boxes);
    std::vector<int> waiting;
    for (int first = 0; first < boxes; ++first) {
      if (first % kFanout == 0) {
        if (first % kStepsBetweenChecks == 0) context_.Check();
        neighborhood_.Gather(scene_, first / kFanout);
      }
      // Following the better box leads in a few steps to the best on an object, which then claims the rest.
      for (int slot = first; slot != kNone && !tried[slot] && (all_claim || IsUndecided(slot));) {
        tried[slot] = true;
        const int better = TryToKeep(slot);
        if (better != kNone) waiting.push_back(scene_.ranks[slot]);
        slot = better;
      }
    }
    std::erase_if(waiting, [&](int rank) { return !IsUndecided(scene_.slots[rank]); });
    context_.Check();
    std::ranges::sort(waiting);
    for (const int rank : waiting) {
      if (IsUndecided(scene_.slots[rank])) TryToKeep(scene_.slots[rank]);
    }
    Checkpoints checkpoints(context_);
    for (int slot = 0; slot < scene_.size; ++slot) {
      checkpoints.Spend(1);
      scene_.keepers[scene_.ranks[slot]] = Min(scene_.claims[slot], scene_.ranks[slot]);
    }
  }

 private:
  static constexpr int kNone = -1;

  [[nodiscard]] bool IsUndecided(int slot) const { return scene_.claims[slot] == Scene::kUndecided; }

  void CountStep() {
    if (++steps_ % kStepsBetweenChecks == 0) context_.Check();
  }

  // Leaves the boxes that are undecided or have a worse keeper than `rank`, less some that do not match `box`.
  [[nodiscard]] uint32_t WorthTesting(const Box& box, int rank, int leaf, uint32_t lanes) const {
    const hn::RebindToSigned<NodeFloats> d;
    const int* claims = scene_.claims + leaf * kFanout;
    lanes &= EntriesWhere(d, [&](size_t i) { return hn::Gt(hn::LoadU(d, claims + i), hn::Set(d, rank)); });
    if constexpr (std::is_same_v<Box, AxisBox>) {
      if (std::popcount(lanes) < matches_for_whole_leaves_) return lanes;
      const Metric& metric = scene_.rules.metric;
      const std::array overlaps = OverlapsWithLeaf(box, scene_.placed<AxisBox>() + leaf * kFanout, metric);
      const NodeFloats df;
      lanes &= EntriesWhere(
          df, [&](size_t i) { return hn::Gt(hn::LoadU(df, &overlaps[i]), hn::Set(df, metric.lowest_threshold)); });
    }
    return lanes;
  }

  // Returns the slot of an undecided better box that matches this one, if there is any.
  [[gnu::flatten, gnu::noinline]] int TryToKeep(int slot) {
    const Metric metric = scene_.rules.metric;
    const Box* boxes = scene_.placed<Box>();
    const Box box = boxes[slot];
    const int rank = scene_.ranks[slot];
    int better = kNone;
    worse_.clear();
    const auto meet = [&](int other) {
      if (scene_.claims[other] <= rank) return true;
      if (scene_.ranks[other] > rank) {
        if (AnyOverlap(box, boxes[other], metric) > metric.lowest_threshold) worse_.push_back(other);
      } else if (!scene_.rules.suppressed_still_suppress &&
                 AnyOverlap(boxes[other], box, metric) > metric.lowest_threshold) {
        better = other;
      }
      return better == kNone;
    };
    if (neighborhood_.Covers(slot)) {
      neighborhood_.VisitNear(slot, meet);
    } else {
      scene_.VisitNear<VectorSearch>(slot, [&](int leaf, uint32_t lanes) {
        CountStep();
        if (leaf == slot / kFanout) lanes &= ~(1U << slot % kFanout);
        for (lanes = WorthTesting(box, rank, leaf, lanes); lanes != 0; lanes &= lanes - 1) {
          if (!meet(leaf * kFanout + LowestBit(lanes))) return false;
        }
        return true;
      });
    }
    if (better != kNone) return better;
    scene_.claims[slot] = Min(scene_.claims[slot], rank);
    for (const int other : worse_) scene_.claims[other] = rank;
    return kNone;
  }

  const Scene scene_;
  const CpuContext& context_;
  const int64_t matches_for_whole_leaves_ = tuning::cpu_matches_for_whole_blocks();
  Neighborhood neighborhood_;
  std::vector<int> worse_;
  uint32_t steps_ = 0;
};

void Resolve(const Scene& scene, const CpuContext& context) {
  scene.rules.oriented ? Resolver<OrientedBox>(scene, context).Run() : Resolver<AxisBox>(scene, context).Run();
}

}  // namespace
}  // namespace aftermath::detection::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aftermath::detection {

HWY_EXPORT(Index);
HWY_EXPORT(Resolve);

bool IndexOnCpu(const Scene& scene, const CpuContext& context) {
  HWY_DYNAMIC_DISPATCH(Index)(scene, context);
  return !scene.too_dense();
}

bool FindKeepersOnCpu(const Scene& scene, const CpuContext& context) {
  if (!IndexOnCpu(scene, context)) return false;
  HWY_DYNAMIC_DISPATCH(Resolve)(scene, context);
  scene.totals->next_rank = scene.size;
  return true;
}

}  // namespace aftermath::detection
#endif
