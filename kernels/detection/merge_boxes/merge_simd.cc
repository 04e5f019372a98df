// `merge_boxes` on the CPU, on one thread: sort, cluster with the scene's index, and write.
#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <ranges>
#include <span>

#include "kernels/detection/merge_boxes/merge.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/detection/merge_boxes/merge_simd.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/detection/suppression/scene/batches-inl.h"
#include "kernels/detection/suppression/scene/search-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aftermath::merge_boxes::HWY_NAMESPACE {

[[gnu::flatten]] void FuseInTurn(const Problem& problem, const CpuContext& context) {
  constexpr int kBoxesBetweenChecks = 256;
  using detection::HWY_NAMESPACE::ForEachBatch;
  using detection::HWY_NAMESPACE::IsWorthBatching;
  using detection::HWY_NAMESPACE::VectorSearch;
  const Merger& merger = problem.merger;
  const detection::Scene& scene = merger.scene;
  const auto fuse = [&](const auto& ranks) {
    for (int fused = 0; const int rank : ranks) {
      if (fused++ % kBoxesBetweenChecks == 0) context.Check();
      if (problem.fusion.Fuse<VectorSearch, OneThread, NonAtomic>(merger, rank))
        scene.claims[scene.slots[rank]] = Fusion::kCurrent;
    }
  };
  const detection::SlotRange slots{0, scene.totals->boxes};
  if (!IsWorthBatching(slots)) return fuse(std::views::iota(0, scene.totals->boxes));

  const hwy::Sorter sorter;
  const auto is_better = [&](int slot, int other) { return scene.ranks[other] < scene.ranks[slot]; };
  ForEachBatch(scene, slots, context, is_better, [&](std::span<int> batch) {
    // Short loops have many misses in flight.
    for (int& item : batch) {
      __builtin_prefetch(scene.placed<AxisBox>() + item);
      __builtin_prefetch(problem.fusion.by_slot + item);
      item = scene.ranks[item];
      __builtin_prefetch(merger.keys + item);
    }
    sorter(batch.data(), batch.size(), hwy::SortAscending());
    for (const int rank : batch) {
      __builtin_prefetch(&merger.Ranked(rank));
      __builtin_prefetch(scene.slots + rank);
      __builtin_prefetch(merger.leaders + rank);
    }
    fuse(batch);
  });
}

}  // namespace aftermath::merge_boxes::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aftermath::merge_boxes {

HWY_EXPORT(FuseInTurn);

namespace {

constexpr int kCandidatesPrefetchedAhead = 16;

template <class Step>
void ForEachItem(int count, const CpuContext& context, const Step& step) {
  constexpr int kItemsBetweenChecks = 1 << 16;
  for (int item = 0; item < count; ++item) {
    if (item % kItemsBetweenChecks == 0) context.Check();
    step(item);
  }
}

void SortDescending(std::span<Word64> keys) {
  static thread_local const hwy::Sorter sorter;
  sorter(reinterpret_cast<uint64_t*>(keys.data()), keys.size(), hwy::SortDescending());
}

void Rank(const Merger& merger, const CpuContext& context) {
  const std::span keys(merger.keys, merger.size());
  SortDescending(keys);
  for (auto first = keys.begin(); first != keys.end() && *first != ScoreKey::kNone;) {
    const auto last = std::find_if(first + 1, keys.end(),
                                   [&](Word64 key) { return ScoreKey::ScoreBits(key) != ScoreKey::ScoreBits(*first); });
    if (last - first > 1) {
      context.Check();
      std::sort(first, last, BestFirst{merger.candidates});
    }
    first = last;
  }
}

// Lists the clusters that are among key_of(0) to key_of(boxes - 1), and returns how many there are.
template <class KeyOf>
int ListClusters(const Merger& merger, const CpuContext& context, const KeyOf& key_of) {
  int count = 0;
  ForEachItem(merger.scene.totals->boxes, context, [&](int item) {
    merger.clusters[count] = key_of(item);
    count += merger.clusters[count] != ScoreKey::kNone ? 1 : 0;
  });
  return count;
}

}  // namespace

void MergeOnCpu(const Problem& problem, const CpuContext& context) {
  const Merger merger = problem.merger;
  Report& report = *merger.reader.report;
  merger.reader.ReadCounts<OneThread>();
  ForEachItem(merger.size(), context, [&](int row) { merger.Read(row); });
  if (report.failed()) return;
  if (merger.size() == 0) return merger.WriteCount(0);
  Rank(merger, context);
  ForEachItem(merger.size(), context, [&](int rank) {
    const int ahead = rank + kCandidatesPrefetchedAhead;
    if (ahead < merger.size() && merger.TakesPart(ahead)) __builtin_prefetch(&merger.Ranked(ahead));
    problem.EnterScene(rank);
  });

  const bool fuses = problem.method == Method::kFusion;
  if (!(fuses ? IndexOnCpu(merger.scene, context) : FindKeepersOnCpu(merger.scene, context))) {
    return report.Fail(FaultKind::kTooDense, 0);
  }
  int count = 0;
  if (fuses) {
    HWY_DYNAMIC_DISPATCH(FuseInTurn)(problem, context);
    count = ListClusters(merger, context, [&](int slot) { return problem.fusion.Finish(merger, slot); });
    SortDescending({merger.clusters, static_cast<size_t>(count)});
  } else {
    count = ListClusters(merger, context, [&](int rank) { return merger.JoinKeeper(rank); });
  }

  merger.WriteCount(count);
  ForEachItem(count, context, [&](int row) { merger.WriteRow(row); });
  ForEachItem(merger.size(), context, [&](int rank) { merger.WriteMember(rank); });
}

}  // namespace aftermath::merge_boxes
#endif
