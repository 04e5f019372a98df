// Makes a scene of a full sort's records on the GPU, and reads the results back.

// clang-format off
#include "kernels/primitives/merge_sort.cuh"
// clang-format on

#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <cub/device/device_scan.cuh>

#include "kernels/detection/suppression/gpu/rounds.cuh"
#include "kernels/detection/suppression/gpu/write_kept.cuh"
#include "kernels/detection/suppression/indexed.h"
#include "kernels/detection/suppression/scene/turns.cuh"
#include "kernels/detection/suppression/soft/soft_lanes.cuh"

namespace aftermath::detection {
namespace {

// The records after these were left out by top_k.
__device__ int Admitted(const Task& task, const GpuScratch& scratch) { return scratch.first_record[task.images]; }

__device__ SlotRange RanksOf(const GpuScratch& scratch, int image) {
  return {scratch.first_record[image], scratch.first_record[image + 1]};
}

template <class Box>
__global__ void ListScene(const __grid_constant__ Task task, const __grid_constant__ GpuScratch scratch,
                          const __grid_constant__ SoftScene soft) {
  const int rank = OwnItem();
  if (rank >= scratch.record_count) return;
  soft.scene.groups[rank] = kNoGroup;
  if (rank >= Admitted(task, scratch)) return;
  const SortRecord record = scratch.records[rank];
  soft.scene.ranked<Box>()[rank] = task.source.Load<Box>(task.source.Unpack(record.image, record.key));
  soft.scene.groups[rank] = task.rules.class_agnostic ? record.image : record.class_slot;
  if (soft.decay.kind != SoftNms::kNone) soft.List(rank, record.key, record.class_slot);
}

void EnqueueListAndIndex(const Task& task, const GpuScratch& scratch, const SoftScene& soft,
                         const CudaContext& context) {
  Launch(task.source.oriented() ? ListScene<OrientedBox> : ListScene<AxisBox>, ThreadForEach(scratch.record_count),
         context, task, scratch, soft);
  EnqueueIndex(soft.scene, context);
}

struct IsKept {
  const SceneTotals* totals;
  const int* keepers;
  int size;

  __host__ __device__ int operator()(int rank) const {
    return rank < size && totals->next_rank >= size && keepers[rank] == rank ? 1 : 0;
  }
};

void CountKeptBefore(void* space, size_t& bytes, IsKept is_kept, int* kept_before, cudaStream_t stream) {
  const auto flags = thrust::make_transform_iterator(thrust::make_counting_iterator(0), is_kept);
  CheckCuda(cub::DeviceScan::ExclusiveSum(space, bytes, flags, kept_before, is_kept.size + 1, stream));
}

__global__ void GatherKept(const __grid_constant__ Task task, const __grid_constant__ GpuScratch scratch,
                           const __grid_constant__ Scene scene, const int* kept_before) {
  const int rank = OwnItem();
  if (rank == 0 && scene.too_dense()) task.report->RequestCapacity(Capacity::kSortedCandidates, scene.size);
  if (!scene.finished() || rank >= Admitted(task, scratch)) return;
  const SortRecord record = scratch.records[rank];
  const SlotRange ranks = RanksOf(scratch, record.image);
  const int row = kept_before[rank] - kept_before[ranks.begin];
  if (scene.keepers[rank] == rank && row < task.rules.max_kept) scratch.kept.Of(record.image)[row] = record.key;
  if (rank == ranks.begin)
    scratch.progress[record.image].kept = min(kept_before[ranks.end] - kept_before[rank], task.rules.max_kept);
}

// That of equal scores. Records that were left out stay last.
struct TieOrder {
  __device__ bool operator()(const SortRecord& a, const SortRecord& b) const {
    if (a.image != b.image) return a.image < b.image;
    if (a.label != b.label) return a.label < b.label;
    if (a.original_index != b.original_index) return a.original_index < b.original_index;
    return static_cast<uint32_t>(a.key) > static_cast<uint32_t>(b.key);
  }
};

__global__ void __launch_bounds__(kSceneThreads)
    RefuseDenseSoftScene(const __grid_constant__ Task task, const __grid_constant__ Scene scene) {
  int64_t tests = 0;
  for (int image = static_cast<int>(threadIdx.x); image < task.images; image += kSceneThreads) {
    tests += SoftTests(task.candidate_counts[image], task.rules);
  }
  tests = BlockSum<kSceneThreads>(tests);
  if (threadIdx.x == 0 && tests > task.rules.max_tests && scene.too_dense())
    task.report->Fail(FaultKind::kTooMuchWork, 0);
}

// An image has the same range of slots as of ranks.
__global__ void EnterBrackets(const __grid_constant__ Task task, const __grid_constant__ GpuScratch scratch,
                              const __grid_constant__ SoftScene soft) {
  const int slot = OwnItem();
  if (slot >= Admitted(task, scratch)) return;
  const int image = scratch.records[slot].image;
  soft.Enter<Atomic>(task, image, RanksOf(scratch, image), slot);
}

// One round, with a warp for each image.
template <class Box>
__global__ void __launch_bounds__(kWarpSize)
    TakeSoftCandidates(const __grid_constant__ Task task, const __grid_constant__ GpuScratch scratch,
                       const __grid_constant__ SoftScene soft, int round) {
  if (task.report->stopped()) return;
  const int image = static_cast<int>(blockIdx.x);
  const SoftImage<Box, WarpLanes> candidates(soft, task.rules, image, RanksOf(scratch, image));
  const int64_t deadline = clock64() + kRoundClocks;
  int kept = scratch.progress[image].kept;
  for (bool late = false; !late && !candidates.Finished(kept); late = __any_sync(kWholeWarp, clock64() > deadline)) {
    candidates.Step(scratch.kept.Of(image), kept);
  }
  __syncwarp();
  if (Lane() != 0) return;
  scratch.progress[image].kept = kept;
  if (!candidates.Finished(kept)) task.report->Continue(round);
}

}  // namespace

size_t ScanBytes(int records) {
  size_t bytes = 0;
  CountKeptBefore(nullptr, bytes, {nullptr, nullptr, records}, nullptr, nullptr);
  return bytes;
}

void EnqueueSceneSuppression(const Task& task, const GpuScratch& scratch, const GpuIndexed& indexed,
                             const CudaContext& context, int round) {
  const Scene& scene = indexed.soft.scene;
  if (round == 0) EnqueueListAndIndex(task, scratch, indexed.soft, context);
  EnqueueFindKeepers(scene, task.report, context, round);
  size_t bytes = indexed.scan_bytes;
  CountKeptBefore(indexed.scan_space, bytes, {scene.totals, scene.keepers, scene.size}, indexed.kept_before,
                  context.stream);
  Launch(GatherKept, ThreadForEach(scene.size), context, task, scratch, scene, indexed.kept_before);
  EnqueueWriteKept(task, scratch, context, round);
}

void EnqueueSoftScene(const Task& task, const GpuScratch& scratch, const SoftScene& soft, const CudaContext& context,
                      int round) {
  if (round == 0) {
    // The space that a merge sort needs does not depend on the order.
    EnqueueMergeSort(scratch.records, scratch.record_count, TieOrder{}, {scratch.sort_space, scratch.sort_bytes},
                     context.stream);
    EnqueueListAndIndex(task, scratch, soft, context);
    Launch(RefuseDenseSoftScene, {1, kSceneThreads}, context, task, soft.scene);
    EnqueueClear(soft.brackets, soft.bracket_nodes * sizeof(*soft.brackets), context);
    Launch(EnterBrackets, ThreadForEach(scratch.record_count), context, task, scratch, soft);
  }
  Launch(task.source.oriented() ? TakeSoftCandidates<OrientedBox> : TakeSoftCandidates<AxisBox>,
         {static_cast<unsigned>(task.images), kWarpSize}, context, task, scratch, soft, round);
  EnqueueWriteKept(task, scratch, context, round);
}

}  // namespace aftermath::detection
