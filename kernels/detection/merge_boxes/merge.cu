// `merge_boxes` on the GPU: a thread for each box in every step, between CUB's sorts and the scene's kernels.
//
// Greedy merging sorts the claims by keeper, and the keeper's thread goes through its own. Under fusion warps take the
// boxes by rank, and each waits for the better boxes that its own meets. The steps after either are enqueued in every
// round, and do nothing until the last.

// clang-format off
#include "kernels/primitives/merge_sort.cuh"
// clang-format on

#include "kernels/detection/merge_boxes/merge.h"
#include "kernels/detection/suppression/scene/search.cuh"
#include "kernels/detection/suppression/scene/turns.cuh"
#include "kernels/primitives/team.cuh"

namespace aftermath::merge_boxes {
namespace {

using detection::OwnItem;
using detection::Scene;

__device__ bool IsClustered(const Scene& scene) { return !scene.too_dense() && scene.finished(); }

__global__ void ReadCounts(const __grid_constant__ Merger merger) {
  merger.reader.ReadCounts<WholeBlock>();
  if (threadIdx.x == 0) merger.WriteCount(0);
}

__global__ void ReadCandidates(const __grid_constant__ Merger merger) {
  if (OwnItem() < merger.size()) merger.Read(OwnItem());
}

__global__ void EnterScene(const __grid_constant__ Problem problem) {
  if (OwnItem() < problem.merger.size()) problem.EnterScene(OwnItem());
}

__global__ void __launch_bounds__(detection::kSceneThreads)
    FuseBoxes(const __grid_constant__ Problem problem, int round) {
  const Scene& scene = problem.merger.scene;
  TakeRanksInOrder(scene, problem.merger.reader.report, round, [&](int rank) {
    if (!problem.merger.TakesPart(rank)) return;
    const int slot = scene.slots[rank];
    scene.VisitNear<detection::WarpSearch>(slot, [&](int leaf, uint32_t lanes) {
      const int other = leaf * detection::kFanout + Lane();
      if (detection::HasOwnLane(lanes) && scene.ranks[other] < rank) WaitUntilDecided(scene, other);
      return true;
    });
    // The two fences hand a cluster from the warp that wrote it to every lane of those that waited for it.
    __threadfence();
    __syncwarp();
    if (!problem.fusion.Fuse<detection::WarpSearch, WholeWarp, Atomic>(problem.merger, rank)) return;
    __threadfence();
    atomicExch(scene.claims + slot, Fusion::kCurrent);
  });
}

__global__ void FinishFusion(const __grid_constant__ Problem problem) {
  const Merger& merger = problem.merger;
  const int slot = OwnItem();
  if (slot >= merger.size()) return;
  merger.clusters[slot] = IsClustered(merger.scene) ? problem.fusion.Finish(merger, slot) : ScoreKey::kNone;
}

// In descending order these go by keeper and then by rank, so each keeper comes before its claims.
__global__ void ListClaims(const __grid_constant__ Problem problem) {
  const Merger& merger = problem.merger;
  const int rank = OwnItem();
  if (rank >= merger.size()) return;
  const bool listed = IsClustered(merger.scene) && merger.TakesPart(rank);
  problem.claims[rank] = listed ? ~(static_cast<Word64>(merger.scene.keepers[rank]) << 32 | rank) : ScoreKey::kNone;
}

__global__ void GrowKeepers(const __grid_constant__ Problem problem) {
  const Merger& merger = problem.merger;
  const int first = OwnItem();
  if (first >= merger.size()) return;
  const auto keeper_of = [&](int place) { return static_cast<int>(~problem.claims[place] >> 32); };
  const auto rank_of = [&](int place) { return ScoreKey::Number(problem.claims[place]); };
  Word64 cluster = ScoreKey::kNone;
  if (problem.claims[first] != ScoreKey::kNone && keeper_of(first) == rank_of(first)) {
    for (int place = first; place < merger.size() && keeper_of(place) == rank_of(first); ++place) {
      cluster |= merger.JoinKeeper(rank_of(place));
    }
  }
  merger.clusters[first] = cluster;
}

__global__ void WriteRows(const __grid_constant__ Merger merger) {
  const int row = OwnItem();
  if (row == 0 && merger.scene.too_dense()) merger.reader.report->Fail(FaultKind::kTooDense, 0);
  if (row >= merger.size() || merger.clusters[row] == ScoreKey::kNone) return;
  merger.WriteRow(row);
  if (row + 1 == merger.size() || merger.clusters[row + 1] == ScoreKey::kNone) merger.WriteCount(row + 1);
}

__global__ void WriteMembers(const __grid_constant__ Merger merger) {
  if (OwnItem() < merger.size() && IsClustered(merger.scene)) merger.WriteMember(OwnItem());
}

}  // namespace

size_t SortBytes(int size) { return MergeSortBytes<Word64, BestFirst>(size); }

void EnqueueMerge(const Problem& problem, const CudaContext& context, int round) {
  const Merger& merger = problem.merger;
  const Grid each_box = detection::ThreadForEach(merger.size());
  const auto sort = [&](Word64* keys, BestFirst order) {
    EnqueueMergeSort(keys, merger.size(), order, {problem.sort_space, problem.sort_bytes}, context.stream);
  };
  if (round == 0) {
    Launch(ReadCounts, {1, detection::kSceneThreads}, context, merger);
    if (merger.size() == 0) return;
    Launch(ReadCandidates, each_box, context, merger);
    sort(merger.keys, {merger.candidates});
    Launch(EnterScene, each_box, context, problem);
    EnqueueIndex(merger.scene, context);
  }
  if (problem.method == Method::kFusion) {
    Launch(FuseBoxes, detection::WarpsFor(merger.size(), context), context, problem, round);
    Launch(FinishFusion, each_box, context, problem);
  } else {
    EnqueueFindKeepers(merger.scene, merger.reader.report, context, round);
    Launch(ListClaims, each_box, context, problem);
    sort(problem.claims, {});
    Launch(GrowKeepers, each_box, context, problem);
  }
  sort(merger.clusters, {});
  Launch(WriteRows, each_box, context, merger);
  Launch(WriteMembers, each_box, context, merger);
}

}  // namespace aftermath::merge_boxes
