// The kernels of greedy suppression. A group of blocks takes one image at a time (block_group.cuh):
//
// 1. Its leader draws the candidates in score order, a chunk at a time (lazy_sort.cuh or full_sort.cuh, and
// greedy.cuh).
// 2. All its blocks compare the chunk's boxes (broad_phase.cuh, compare.cuh).
// 3. The leader decides which are kept (resolve.cuh), and stops as soon as it has enough.
//
// An image with few candidates takes a shorter path in the leader alone (small_image.cuh).
#include <algorithm>

#include "kernels/detection/output/write.h"
#include "kernels/detection/suppression/gpu/full_sort.cuh"
#include "kernels/detection/suppression/gpu/lazy_sort.cuh"
#include "kernels/detection/suppression/gpu/rounds.cuh"
#include "kernels/detection/suppression/gpu/small_image.cuh"
#include "kernels/detection/suppression/gpu/write_kept.cuh"
#include "kernels/detection/tuning.h"

namespace aftermath::detection {
namespace {

__device__ void StartWork(const Task& task) {
  AwaitPreviousKernel();
  LetNextKernelStart();
  // The last blocks take the first images, since they are the likeliest to be idle helpers.
  const unsigned first = (gridDim.x - 1 - blockIdx.x) * kChunk + threadIdx.x;
  if (task.mapping.placement) task.CheckPlacements(first, int64_t{gridDim.x} * kChunk);
}

// Returns true at once in a leader. A helper does all of its work here, and then returns false.
template <class Box>
__device__ bool JoinAsLeader(const Task& task, const GpuScratch& scratch, BlockGroup& block_group) {
  StartWork(task);
  if (block_group.member() == 0) return true;
  Shared<Box>& shared = *DynamicShared<Shared<Box>>();
  const GroupScratch<Box> group_scratch(scratch, block_group.index());
  block_group.Serve([&](int size, GroupWarp warp) {
    const int own = static_cast<int>(threadIdx.x);
    const Span spans = FetchSpans(group_scratch, size, warp);
    shared.chunk.boxes[own] = own < size ? group_scratch.box(own) : Box{};
    shared.chunk.labels[own] = own < size ? group_scratch.label(own) : 0;
    shared.cells[own] = own < size ? group_scratch.cells(own) : PackedFootprint{};
    __syncthreads();
    CompareWithinChunk(task.rules, shared.chunk, shared.cells, group_scratch, size, warp);
    CompareWithSuppressors(task.rules, shared.chunk, shared.cells, group_scratch, spans, warp);
  });
  return false;
}

// How many threads are worth keeping for `items` boxes. The others exit, which makes every later barrier cheaper.
__device__ int ThreadsFor(const Task& task, int items) {
  return task.extras.count > 0 ? kChunk : RoundUp(min(max(items, 1), kChunk), kTile);
}

// Writes the output rows of the group's image.
template <class Box>
__device__ void WriteAsLeader(const Task& task, const BlockGroup& block_group, const Key* keys, int kept) {
  __syncthreads();
  const int threads = ThreadsFor(task, kept);
  if (OwnTile() * kTile >= threads) return;
  const ThreadRange range{static_cast<int>(threadIdx.x), threads};
  WriteImage<ShapeOf<Box>>(task, block_group.index(), keys, kept, block_group.RowsBefore(kept, threads), range);
  if (block_group.index() < task.images - 1) return;
  // The counts lie in CudaContext::zeroed. Every other leader has added to this one's RowSum, so it is done with them.
#pragma unroll 1
  for (int image = range.first; image < task.images; image += threads) task.candidate_counts[image] = 0;
}

// The lazy sort, with a block group for each image. The leaders also write the outputs, which saves a launch.
template <class Box>
__global__ void __launch_bounds__(kChunk, 1)
    SuppressAndWrite(const __grid_constant__ Task task, const __grid_constant__ GpuScratch scratch, GroupSync* sync,
                     int blocks_per_image) {
  BlockGroup block_group(sync, blocks_per_image);
  if (!JoinAsLeader<Box>(task, scratch, block_group)) return;
  const int image = block_group.index();
  const CandidateList listed = ReadList(task, scratch.lazy, image);
  if (listed.small_image) {
    block_group.ReleaseHelpers();
    if (OwnTile() * kTile >= ThreadsFor(task, listed.count)) return;
    SmallImageShared<Box>& shared = *DynamicShared<SmallImageShared<Box>>();
    const int kept =
        SuppressSmallImage(task, scratch.margins, shared, image, listed.key, listed.count, shared.unsorted);
    return WriteAsLeader<Box>(task, block_group, shared.unsorted, kept);
  }
  bool needs_full_sort = false;
  const int kept = SuppressWithLazySort(task, scratch, *DynamicShared<Shared<Box>>(), block_group, image, listed.count,
                                        needs_full_sort);
  block_group.ReleaseHelpers();
  if (needs_full_sort) RequestFullSort(task);
  WriteAsLeader<Box>(task, block_group, scratch.kept.Of(image), kept);
}

// The lazy sort, for a batch with more images than the GPU has multiprocessors. Each block takes several images alone.
template <class Box>
__global__ void __launch_bounds__(kChunk, 1)
    SuppressMany(const __grid_constant__ Task task, const __grid_constant__ GpuScratch scratch, GroupSync* sync) {
  BlockGroup block_group(sync, 1);
  StartWork(task);
  bool needs_full_sort = false;
  for (int image = block_group.index(); image < task.images; image += block_group.count()) {
    const CandidateList listed = ReadList(task, scratch.lazy, image);
    const int kept = listed.small_image
                         ? SuppressSmallImage(task, scratch.margins, *DynamicShared<SmallImageShared<Box>>(), image,
                                              listed.key, listed.count, scratch.kept.Of(image))
                         : SuppressWithLazySort(task, scratch, *DynamicShared<Shared<Box>>(), block_group, image,
                                                listed.count, needs_full_sort);
    __syncthreads();
    if (threadIdx.x == 0) scratch.progress[image].kept = kept;
  }
  if (needs_full_sort) RequestFullSort(task);
}

// One round after a full sort.
template <class Box>
__global__ void __launch_bounds__(kChunk, 1)
    SuppressRound(const __grid_constant__ Task task, const __grid_constant__ GpuScratch scratch, GroupSync* sync,
                  int blocks_per_image, int round) {
  BlockGroup block_group(sync, blocks_per_image);
  if (!JoinAsLeader<Box>(task, scratch, block_group)) return;
  const int64_t deadline = clock64() + kRoundClocks;
  bool late = false;
  for (int image = block_group.index(); image < task.images; image += block_group.count()) {
    const Progress progress =
        SuppressWithFullSort(task, scratch, *DynamicShared<Shared<Box>>(), block_group, image, round, deadline, late);
    __syncthreads();
    if (threadIdx.x == 0) scratch.progress[image] = progress;
  }
  block_group.ReleaseHelpers();
}

// Follows SuppressMany and SuppressRound.
template <class Box>
__global__ void __launch_bounds__(kWriteThreads)
    WriteOutputs(const __grid_constant__ Task task, const __grid_constant__ GpuScratch scratch, int round) {
  AwaitPreviousKernel();
  WriteKept<Box>(task, scratch, round, {static_cast<int>(threadIdx.x), kWriteThreads});
}

__global__ void ReportNoRows(Report* report) { report->SetRows(kRowCounter, 0); }

template <class Box>
void Enqueue(const Task& task, GpuScratch scratch, const CudaContext& context, int round) {
  static_assert(sizeof(SmallImageShared<Box>) <= sizeof(Shared<Box>));
  const bool sorted = scratch.record_count > 0;
  constexpr int kStaticSharedBytes = 2048;
  const int classes_that_fit = static_cast<int>(
      (context.shared_bytes_per_block - kStaticSharedBytes - sizeof(Shared<Box>)) / sizeof(ClassCounts));
  if (scratch.lazy.counted_classes > classes_that_fit)
    scratch.lazy.counted_classes = scratch.lazy.classes = classes_that_fit;

  const int block_groups = std::min({task.images, context.multiprocessors, kMaxBlockGroups});
  const bool fused = !sorted && block_groups == task.images && task.images <= tuning::fused_write_images();
  const bool shares_work = (sorted || fused) && task.rules.suppresses &&
                           task.candidates.partition.capacity > Max(scratch.lazy.small_image, kTile);
  const int blocks_per_image =
      shares_work ? static_cast<int>(std::min<int64_t>({context.multiprocessors / block_groups, kMaxBlocksPerImage,
                                                        std::max<int64_t>(tuning::blocks_per_image(), 1)}))
                  : 1;
  const Grid grid{static_cast<unsigned>(block_groups * blocks_per_image), kChunk,
                  sizeof(Shared<Box>) + scratch.lazy.counted_classes * sizeof(ClassCounts), !sorted};
  auto* sync = reinterpret_cast<GroupSync*>(context.zeroed);
  if (sorted) {
    Launch(SuppressRound<Box>, grid, context, task, scratch, sync, blocks_per_image, round);
  } else if (!fused) {
    Launch(SuppressMany<Box>, grid, context, task, scratch, sync);
  } else {
    return Launch(SuppressAndWrite<Box>, grid, context, task, scratch, sync, blocks_per_image);
  }
  const auto write_blocks = static_cast<unsigned>(std::min(task.images, kWriteBlocks));
  // After a full sort, blocks that started early would occupy multiprocessors for a whole round while they wait.
  Launch(WriteOutputs<ShapeOf<Box>>, {write_blocks, kWriteThreads, 0, !sorted}, context, task, scratch, round);
}

}  // namespace

void EnqueueClear(void* memory, size_t bytes, const CudaContext& context) {
  CheckCuda(cudaMemsetAsync(memory, 0, bytes, context.stream));
}

void EnqueueSuppression(const Task& task, const GpuScratch& scratch, const CudaContext& context, int round) {
  if (task.images == 0) return Launch(ReportNoRows, {1, 1}, context, task.report);
  const bool over_smaller = task.rules.metric.over_smaller;
  if (task.source.oriented()) {
    (over_smaller ? Enqueue<OverSmaller<OrientedBox>> : Enqueue<OrientedBox>)(task, scratch, context, round);
  } else {
    (over_smaller ? Enqueue<OverSmaller<AxisBox>> : Enqueue<AxisBox>)(task, scratch, context, round);
  }
}

}  // namespace aftermath::detection
