// Greedy suppression on the GPU. A team of blocks takes an image at a time: its leader draws the candidates in order,
// in chunks (quick_route.cuh, or sorted_route.cuh); all members compare them (compare.cuh); the leader decides
// (resolve.cuh) and stops as soon as it has enough. An image with few candidates needs only the leader (few.cuh).
#include <algorithm>

#include "kernels/detection/suppression/emit.h"
#include "kernels/detection/suppression/gpu/few.cuh"
#include "kernels/detection/suppression/gpu/quick_route.cuh"
#include "kernels/detection/suppression/gpu/sorted_route.cuh"

namespace aftermath::suppression {
namespace {

// About a millisecond. Work on the quick route is bounded by QuickRoute instead.
constexpr int64_t kRoundClocks = 2'000'000;

constexpr int kEmitThreads = 256;
constexpr int kEmitBlocks = 512;

__device__ void StartWork(const Task& task) {
  AwaitPreviousKernel();
  LetNextKernelStart();
  if (task.fit.sizes) task.CheckImageSizes(blockIdx.x * kChunk + threadIdx.x, int64_t{gridDim.x} * kChunk);
}

// A helper does all of its work here, and gets false.
template <class Box>
__device__ bool JoinAsLeader(const Task& task, const GpuScratch& scratch, Team& team) {
  StartWork(task);
  if (team.member() == 0) return true;
  Shared<Box>& shared = *DynamicShared<Shared<Box>>();
  const Exchange<Box> exchange(scratch, team.index());
  team.Serve([&](int size, Sharer warp) {
    const int own = static_cast<int>(threadIdx.x);
    const Span spans = FetchSpans(exchange, size, warp);
    shared.chunk.boxes[own] = own < size ? exchange.box(own) : Box{};
    shared.chunk.labels[own] = own < size ? exchange.label(own) : 0;
    shared.cells[own] = own < size ? exchange.cells(own) : Cells{};
    __syncthreads();
    CompareWithinChunk(task.rules, shared.chunk, shared.cells, exchange, size, warp);
    CompareWithBlockers(task.rules, shared.chunk, shared.cells, exchange, spans, warp);
  });
  return false;
}

// How many threads stay for `items` boxes. An instruction costs 32 warps several times what it costs a few.
__device__ int ThreadsFor(const Task& task, int items) {
  return task.extras.count > 0 ? kChunk : RoundUp(min(max(items, 1), kChunk), kTile);
}

// Writes the rows of the team's image. Warps that it does not need leave, if they are still there.
template <class Box>
__device__ void EmitAsLeader(const Task& task, const Team& team, const Key* keys, int kept) {
  __syncthreads();
  const int threads = ThreadsFor(task, kept);
  if (OwnTile() * kTile >= threads) return;
  const Share share{static_cast<int>(threadIdx.x), threads};
  EmitImage<Box>(task, team.index(), keys, kept, team.RowsBefore(kept, threads), share);
  if (team.index() < task.images - 1) return;
  // The last leader has heard from all the others, so none still needs the counts.
#pragma unroll 1
  for (int image = share.first; image < task.images; image += threads) task.candidate_counts[image] = 0;
}

// The quick route with a team for each image. The leaders also write the rows, which saves a launch.
template <class Box>
__global__ void __launch_bounds__(kChunk, 1)
    SuppressAndEmit(const __grid_constant__ Task task, const __grid_constant__ GpuScratch scratch, Signals* signals,
                    int team_size) {
  Team team(signals, team_size);
  if (!JoinAsLeader<Box>(task, scratch, team)) return;
  const int image = team.index();
  const Listed listed = ReadList(task, scratch.quick, image);
  if (listed.few) {
    team.Dismiss();
    if (OwnTile() * kTile >= ThreadsFor(task, listed.count)) return;
    FewShared<Box>& shared = *DynamicShared<FewShared<Box>>();
    const int kept = SuppressFew(task, scratch.closeness, shared, image, listed.key, listed.count, shared.unsorted);
    return EmitAsLeader<Box>(task, team, shared.unsorted, kept);
  }
  bool outgrown = false;
  const int kept = SuppressQuickly(task, scratch, *DynamicShared<Shared<Box>>(), team, image, listed.count, outgrown);
  team.Dismiss();
  if (outgrown) DemandSortedRoute(task);
  EmitAsLeader<Box>(task, team, scratch.kept.Of(image), kept);
}

// The quick route with more images than blocks.
template <class Box>
__global__ void __launch_bounds__(kChunk, 1)
    SuppressMany(const __grid_constant__ Task task, const __grid_constant__ GpuScratch scratch, Signals* signals) {
  Team team(signals, 1);
  StartWork(task);
  bool outgrown = false;
  for (int image = team.index(); image < task.images; image += team.count()) {
    const Listed listed = ReadList(task, scratch.quick, image);
    const int kept =
        listed.few ? SuppressFew(task, scratch.closeness, *DynamicShared<FewShared<Box>>(), image, listed.key,
                                 listed.count, scratch.kept.Of(image))
                   : SuppressQuickly(task, scratch, *DynamicShared<Shared<Box>>(), team, image, listed.count, outgrown);
    __syncthreads();
    if (threadIdx.x == 0) scratch.progress[image].kept = kept;
  }
  if (outgrown) DemandSortedRoute(task);
}

template <class Box>
__global__ void __launch_bounds__(kChunk, 1)
    SuppressRound(const __grid_constant__ Task task, const __grid_constant__ GpuScratch scratch, Signals* signals,
                  int team_size, int round) {
  Team team(signals, team_size);
  if (!JoinAsLeader<Box>(task, scratch, team)) return;
  const int64_t deadline = clock64() + kRoundClocks;
  bool late = false;
  for (int image = team.index(); image < task.images; image += team.count()) {
    const Progress progress =
        SuppressSorted(task, scratch, *DynamicShared<Shared<Box>>(), team, image, round, deadline, late);
    __syncthreads();
    if (threadIdx.x == 0) scratch.progress[image] = progress;
  }
  team.Dismiss();
}

template <class Box>
__global__ void __launch_bounds__(kEmitThreads)
    Emit(const __grid_constant__ Task task, const __grid_constant__ GpuScratch scratch, int round) {
  AwaitPreviousKernel();
  if (scratch.record_count > 0 && task.report->continues_after(round)) return;
  const int images_each = CeilDiv(task.images, gridDim.x);
  const int first = min(task.images, static_cast<int>(blockIdx.x) * images_each);
  int64_t row = 0;
  for (int image = static_cast<int>(threadIdx.x); image < first; image += kEmitThreads)
    row += scratch.progress[image].kept;
  row = BlockSum<kEmitThreads>(row);
  for (int image = first; image < min(task.images, first + images_each); ++image) {
    const int kept = scratch.progress[image].kept;
    EmitImage<Box>(task, image, scratch.kept.Of(image), kept, row, {static_cast<int>(threadIdx.x), kEmitThreads});
    if (threadIdx.x == 0) task.candidate_counts[image] = 0;
    row += kept;
  }
}

__global__ void ReportNoRows(Report* report) { report->SetRows(kRowCounter, 0); }

template <class Box>
void Enqueue(const Task& task, GpuScratch scratch, const CudaContext& context, int round) {
  static_assert(sizeof(FewShared<Box>) <= sizeof(Shared<Box>));
  const bool sorted = scratch.record_count > 0;
  constexpr int kStaticSharedBytes = 2048;
  const int classes_that_fit = static_cast<int>(
      (context.shared_bytes_per_block - kStaticSharedBytes - sizeof(Shared<Box>)) / sizeof(ClassCounts));
  if (scratch.quick.counted_classes > classes_that_fit)
    scratch.quick.counted_classes = scratch.quick.classes = classes_that_fit;

  const int teams = std::min({task.images, context.multiprocessors, kMaxTeams});
  const bool shares_work = task.rules.suppresses && task.candidates.partition.capacity > Max(scratch.quick.few, kTile);
  const int team_size = shares_work ? std::min(context.multiprocessors / teams, kMaxTeamSize) : 1;
  const Grid grid{static_cast<unsigned>(teams * team_size), kChunk,
                  sizeof(Shared<Box>) + scratch.quick.counted_classes * sizeof(ClassCounts), !sorted};
  auto* signals = reinterpret_cast<Signals*>(context.zeroed);
  if (sorted) {
    Launch(SuppressRound<Box>, grid, context, task, scratch, signals, team_size, round);
  } else if (teams < task.images) {
    Launch(SuppressMany<Box>, grid, context, task, scratch, signals);
  } else {
    return Launch(SuppressAndEmit<Box>, grid, context, task, scratch, signals, team_size);
  }
  const auto emit_blocks = static_cast<unsigned>(std::min(task.images, kEmitBlocks));
  // Blocks that started early would hold, for a whole round, the multiprocessors that other requests need.
  Launch(Emit<Box>, {emit_blocks, kEmitThreads, 0, !sorted}, context, task, scratch, round);
}

}  // namespace

void EnqueueClear(void* memory, size_t bytes, const CudaContext& context) {
  CheckCuda(cudaMemsetAsync(memory, 0, bytes, context.stream));
}

void EnqueueSuppression(const Task& task, const GpuScratch& scratch, const CudaContext& context, int round) {
  if (task.images == 0) return Launch(ReportNoRows, {1, 1}, context, task.report);
  if (task.source.oriented()) {
    Enqueue<OrientedBox>(task, scratch, context, round);
  } else {
    Enqueue<AxisBox>(task, scratch, context, round);
  }
}

}  // namespace aftermath::suppression
