// Greedy suppression whose work grows with the pairs of boxes that lie near each other, not with all pairs.
//
// The caller puts its boxes in order, and a box's place there is its rank. A box is kept unless a kept box of its group
// with a lower rank overlaps it above the threshold. The first such box is its keeper.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/core/cpu_context.h"
#include "kernels/core/cuda_context.h"
#include "kernels/core/report.h"
#include "kernels/core/workspace.h"
#include "kernels/detection/suppression/scene/index.h"
#include "kernels/primitives/atomics.h"

namespace aftermath::detection {

// The group of a rank that takes no part. Its box is not read.
inline constexpr uint32_t kNoGroup = UINT32_MAX;

struct SceneRules {
  Metric metric;  // Its lowest threshold is the threshold.
  int64_t max_tests;
  bool oriented = false;
  bool suppressed_still_suppress = false;
};

struct SceneTotals {
  Word64 leaf_tests;  // See Scene::LeafTests.
  Word64 near_pairs;
  int boxes;      // Those that have a group. They have the first slots.
  int next_rank;  // On the GPU, the first that no warp has taken.
};

struct Scene {
  // A search costs a few hundred tests even where nothing is near. Up to this many a box are not held against a scene.
  static constexpr int kFreeTestsPerBox = 2048;
  static constexpr int kUndecided = INT32_MAX;

  int size;
  SceneRules rules;
  FootprintMargins margins;

  // By rank. The caller fills the first two. The limit depends on the groups' order, so that must not vary by device.
  std::byte* ranked_boxes;
  uint32_t* groups;
  int* keepers;  // The keeper's rank, or its own if it is kept.
  int* slots;

  // By slot.
  SlotKey* keys;
  std::byte* placed_boxes;
  int* ranks;
  SlotRange* group_slots;
  int* claims;  // As `keepers`, or kUndecided.

  SpatialIndex index;
  SceneTotals* totals;
  std::byte* sort_space;
  size_t sort_bytes;

  template <class Box>
  [[nodiscard]] AFTERMATH_HD Box* ranked() const {
    return reinterpret_cast<Box*>(ranked_boxes);
  }
  template <class Box>
  [[nodiscard]] AFTERMATH_HD Box* placed() const {
    return reinterpret_cast<Box*>(placed_boxes);
  }
  [[nodiscard]] AFTERMATH_HD AxisBox* upright() const { return ranked<AxisBox>(); }

  // The first step of indexing. The keys are then sorted.
  template <class Box>
  AFTERMATH_HD void MakeKey(int rank) const {
    const uint32_t group = groups[rank];
    const uint64_t place =
        group == kNoGroup ? 0 : PlaceOnCurve(FootprintOf(ranked<Box>()[rank], rules.metric, margins));
    keys[rank] = SlotKey::Of(group, place, rank);
  }

  [[nodiscard]] AFTERMATH_HD SlotRange FindGroup(uint32_t group) const {
    return {PartitionPoint(size, [&](int slot) { return keys[slot].group() < group; }),
            PartitionPoint(size, [&](int slot) { return keys[slot].group() <= group; })};
  }

  // The second step, for each slot and for the padding of the last leaf. The upper levels are then bounded.
  template <class Box>
  AFTERMATH_HD void Place(int slot, SlotRange of_group) const {
    const bool present = slot < size && keys[slot].group() != kNoGroup;
    const int rank = slot < size ? keys[slot].rank() : slot;
    const Box box = present ? ranked<Box>()[rank] : Box{};
    placed<Box>()[slot] = box;
    index.SetEntry(0, slot, present ? FootprintOf(box, rules.metric, margins) : Footprint(kNowhere));
    ranks[slot] = slot < size ? rank : kUndecided;
    claims[slot] = kUndecided;
    if (slot >= size) return;
    slots[rank] = slot;
    group_slots[slot] = of_group;
    if (present && (slot + 1 == size || keys[slot + 1].group() == kNoGroup)) totals->boxes = slot + 1;
  }

  // Calls visit(leaf, lanes) for the boxes of the slot's group whose footprints meet its own, which may include itself,
  // until that returns false.
  template <class Search, class Visit>
  AFTERMATH_HD void VisitNear(int slot, const Visit& visit) const {
    index.Walk<Search>(index.Entry(0, slot), group_slots[slot], 0, visit);
  }

  // Calls visit(other_rank) for each other box that is near, in no useful order.
  template <class Visit>
  AFTERMATH_HD void ForEachNear(int rank, const Visit& visit) const {
    if (groups[rank] == kNoGroup) return;
    VisitNear<SerialSearch>(slots[rank], [&](int leaf, uint32_t lanes) {
      for (; lanes != 0; lanes &= lanes - 1) {
        const int other = ranks[leaf * kFanout + LowestBit(lanes)];
        if (other != rank) visit(other);
      }
      return true;
    });
  }

  // A bound on the comparisons that the searches of a leaf's boxes make, halved because each pair is met from both
  // sides. It takes one search for the whole leaf, so a dense heap is found out in a small part of its time.
  template <class Search>
  [[nodiscard]] AFTERMATH_HD Word64 LeafTests(int leaf) const {
    const int first = leaf * kFanout;
    const int boxes = Min(totals->boxes - first, kFanout);
    const SlotRange range{group_slots[first].begin, group_slots[first + boxes - 1].end};
    Word64 nodes = 0;
    const int searched = index.Walk<Search>(index.Entry(1, leaf), range, 1, [&](int /*node*/, uint32_t leaves) {
      nodes += CountBits(leaves);
      return true;
    });
    return (nodes + searched) * boxes * (kFanout / 2);
  }

  // The boxes in later slots whose footprints meet this one's.
  template <class Search>
  [[nodiscard]] AFTERMATH_HD Word64 NearPairs(int slot) const {
    Word64 pairs = 0;
    if (slot + 1 == group_slots[slot].end) return 0;
    index.Walk<Search>(index.Entry(0, slot), {slot + 1, group_slots[slot].end}, 0, [&](int /*leaf*/, uint32_t lanes) {
      pairs += CountBits(lanes);
      return true;
    });
    return pairs;
  }

  // Counting may stop past this.
  [[nodiscard]] AFTERMATH_HD Word64 most_leaf_tests() const {
    return Max(rules.max_tests, int64_t{totals->boxes} * kFreeTestsPerBox);
  }
  // Whether the leaves' bound is past the limit, yet low enough to count the pairs themselves.
  [[nodiscard]] AFTERMATH_HD bool counts_near_pairs() const {
    return totals->leaf_tests > static_cast<Word64>(rules.max_tests) && totals->leaf_tests <= most_leaf_tests();
  }
  // Once it is indexed.
  [[nodiscard]] AFTERMATH_HD bool too_dense() const {
    return totals->leaf_tests > most_leaf_tests() || totals->near_pairs > static_cast<Word64>(rules.max_tests);
  }
  // For a kernel that follows EnqueueFindKeepers: whether `keepers` is complete.
  [[nodiscard]] AFTERMATH_HD bool finished() const { return totals->next_rank >= size; }

 private:
  static AFTERMATH_HD int CountBits(uint32_t bits) {
#ifdef __CUDA_ARCH__
    return __popc(bits);
#else
    return __builtin_popcount(bits);
#endif
  }
};

// About 90 bytes a box. A smaller size never takes more.
Scene CarveScene(Carver& carver, int size, const SceneRules& rules, Device device);

// Both return false if the scene is too dense. The second does the first.
bool IndexOnCpu(const Scene& scene, const CpuContext& context);
bool FindKeepersOnCpu(const Scene& scene, const CpuContext& context);

size_t SceneSortBytes(int size);
void EnqueueIndex(const Scene& scene, const CudaContext& context);
// Call it in each round, after EnqueueIndex in the first. It does nothing if the scene is too dense.
void EnqueueFindKeepers(const Scene& scene, Report* report, const CudaContext& context, int round);

}  // namespace aftermath::detection
