// A scene on the GPU.
//
// A warp takes a box in its turn, searches the index for better boxes that match it, and waits until each of those is
// decided. Scattered boxes seldom wait at all.

// clang-format off
#include "kernels/primitives/merge_sort.cuh"
// clang-format on

#include "kernels/detection/suppression/scene/scene.h"
#include "kernels/detection/suppression/scene/search.cuh"
#include "kernels/detection/suppression/scene/turns.cuh"
#include "kernels/primitives/reduce.cuh"

namespace aftermath::detection {
namespace {

constexpr int kWarps = kSceneThreads / kWarpSize;

struct SlotOrder {
  __device__ bool operator()(const SlotKey& a, const SlotKey& b) const {
    return a.high != b.high ? a.high < b.high : a.low < b.low;
  }
};

template <class Box>
__global__ void MakeSlotKeys(const __grid_constant__ Scene scene) {
  if (OwnItem() < scene.size) scene.MakeKey<Box>(OwnItem());
}

template <class Box>
__global__ void PlaceBoxes(const __grid_constant__ Scene scene) {
  const int slot = OwnItem();
  if (slot >= RoundUp(scene.size, kFanout)) return;
  scene.Place<Box>(slot, slot < scene.size ? scene.FindGroup(scene.keys[slot].group()) : SlotRange{});
}

__global__ void BoundLevel(const __grid_constant__ SpatialIndex index, int level) {
  if (OwnItem() < index.entries[level]) index.Bound(level, OwnItem());
}

// The grid's warps add count(item) to `total` for each item. They stop early only once it is past `most`.
template <class Count>
__device__ void AddUpTo(Word64 most, Word64& total, int items, const Count& count) {
  for (int item = OwnItem() / kWarpSize; item < items; item += static_cast<int>(gridDim.x) * kWarps) {
    const Word64 own = count(item);
    if (__any_sync(kWholeWarp, Lane() == 0 && own > 0 && Atomic::Add(total, own) > most)) return;
  }
}

__global__ void CountLeafTests(const __grid_constant__ Scene scene) {
  AddUpTo(scene.most_leaf_tests(), scene.totals->leaf_tests, CeilDiv(scene.totals->boxes, kFanout),
          [&](int leaf) { return scene.LeafTests<WarpSearch>(leaf); });
}

__global__ void CountNearPairs(const __grid_constant__ Scene scene) {
  if (!scene.counts_near_pairs()) return;
  AddUpTo(scene.rules.max_tests, scene.totals->near_pairs, scene.totals->boxes,
          [&](int slot) { return scene.NearPairs<WarpSearch>(slot); });
}

// Whether the box in slot `other`, of a lower rank, suppresses `box`.
template <class Box>
__device__ bool Suppresses(const Scene& scene, int other, int other_rank, const Box& box) {
  const Metric& metric = scene.rules.metric;
  const int claim = scene.rules.suppressed_still_suppress ? other_rank : Atomic::Load(scene.claims[other]);
  if (claim < other_rank || !(AnyOverlap(scene.placed<Box>()[other], box, metric) > metric.lowest_threshold))
    return false;
  return (claim == Scene::kUndecided ? WaitUntilDecided(scene, other) : claim) == other_rank;
}

template <class Box>
__device__ void Decide(const Scene& scene, int rank) {
  const int slot = scene.slots[rank];
  int keeper = rank;
  if (slot < scene.totals->boxes) {
    const Box box = scene.placed<Box>()[slot];
    scene.VisitNear<WarpSearch>(slot, [&](int leaf, uint32_t lanes) {
      const int other = leaf * kFanout + Lane();
      const int other_rank = HasOwnLane(lanes) ? scene.ranks[other] : keeper;
      keeper = WarpMin(other_rank < keeper && Suppresses(scene, other, other_rank, box) ? other_rank : keeper);
      return true;
    });
  }
  if (Lane() != 0) return;
  // The word is all that a waiting warp needs, so no fence goes with it.
  atomicExch(scene.claims + slot, keeper);
  scene.keepers[rank] = keeper;
}

template <class Box>
__global__ void __launch_bounds__(kSceneThreads)
    FindKeepers(const __grid_constant__ Scene scene, Report* report, int round) {
  TakeRanksInOrder(scene, report, round, [&](int rank) { Decide<Box>(scene, rank); });
}

}  // namespace

size_t SceneSortBytes(int size) { return MergeSortBytes<SlotKey, SlotOrder>(size); }

void EnqueueIndex(const Scene& scene, const CudaContext& context) {
  CheckCuda(cudaMemsetAsync(scene.totals, 0, sizeof(SceneTotals), context.stream));
  if (scene.size == 0) return;
  const bool oriented = scene.rules.oriented;
  Launch(oriented ? MakeSlotKeys<OrientedBox> : MakeSlotKeys<AxisBox>, ThreadForEach(scene.size), context, scene);
  EnqueueMergeSort(scene.keys, scene.size, SlotOrder{}, {scene.sort_space, scene.sort_bytes}, context.stream);
  Launch(oriented ? PlaceBoxes<OrientedBox> : PlaceBoxes<AxisBox>, ThreadForEach(scene.size), context, scene);
  for (int level = 1; level < scene.index.levels; ++level) {
    Launch(BoundLevel, ThreadForEach(scene.index.entries[level]), context, scene.index, level);
  }
  Launch(CountLeafTests, WarpsFor(scene.index.entries[1], context), context, scene);
  Launch(CountNearPairs, WarpsFor(scene.size, context), context, scene);
}

void EnqueueFindKeepers(const Scene& scene, Report* report, const CudaContext& context, int round) {
  Launch(scene.rules.oriented ? FindKeepers<OrientedBox> : FindKeepers<AxisBox>, WarpsFor(scene.size, context), context,
         scene, report, round);
}

}  // namespace aftermath::detection
