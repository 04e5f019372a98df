// Greedy suppression on the GPU. A team of blocks takes an image at a time: its leader draws the candidates in order,
// in chunks (select.cuh, or sort.cu); all members compare them (compare.cuh); the leader decides (resolve.cuh) and
// stops as soon as it has enough. Work on the quick route is bounded by QuickRoute, and a round of
// the sorted route by kRoundEffort.
#include <algorithm>

#include "kernels/suppression/emit.h"
#include "kernels/suppression/walk.cuh"

namespace aftermath::suppression {
namespace {

// In IoU tests by one block: a round is about a millisecond, and a chunk costs this much besides its tests.
constexpr int64_t kRoundEffort = 1 << 24;
constexpr int64_t kChunkEffort = 1 << 17;

constexpr int kEmitThreads = 256;
constexpr int kEmitBlocks = 512;

// Keys break ties by the index as sent, which is right only while the anchors' own indices ascend.
__device__ __noinline__ bool AnchorsAscend(const Source& source, int image) {
  bool descends = false;
#pragma unroll 1
  for (int i = static_cast<int>(threadIdx.x) + 1; i < source.boxes_per_image; i += kChunk) {
    descends |=
        static_cast<uint64_t>(source.Name({image, 0, i - 1})) > static_cast<uint64_t>(source.Name({image, 0, i}));
  }
  return !AnyThread(descends);
}

// False if the image needs the sorted route.
template <class Box>
__device__ bool WalkQuickly(const Task& task, const QuickRoute& route, Shared<Box>& shared, int image, int count,
                            Walk<Box, false>& walk) {
  if (count > route.candidates || (task.source.anchors && !AnchorsAscend(task.source, image))) return false;
#pragma unroll 1
  for (int i = static_cast<int>(threadIdx.x); i < route.counted_classes; i += kChunk) walk.class_counts()[i] = {};

  for (int next = 0, selected = 0; !walk.Finished(count);) {
    const int consumed = walk.progress().consumed;
    if (next == selected) {
      const Key ceiling = next == 0 ? kNoCeiling : shared.selected.keys[next - 1];
      selected = SelectBelow(task.candidates.Of(image), count, ceiling, count - consumed, route.selected,
                             shared.selected, shared.bins);
      next = 0;
    }
    const int size = min(kChunk, selected - next);
    Entry entry{};
    if (static_cast<int>(threadIdx.x) < size) {
      entry.key = shared.selected.keys[next + threadIdx.x];
      entry.candidate = task.source.Unpack(image, entry.key);
      entry.slot = entry.candidate.label;
    }
    if (consumed + size > route.consumed || AnyThread(entry.slot >= route.classes)) return false;
    walk.Step(entry, size);
    if (walk.blocker_count() > route.blockers) return false;
    next += size;
  }
  return true;
}

__device__ __noinline__ void DemandSortedRoute(const Task& task) {
  int64_t total = 0;
#pragma unroll 1
  for (int i = static_cast<int>(threadIdx.x); i < task.images; i += kChunk) total += task.candidate_counts[i];
  total = BlockSum<kChunk>(total);
  if (threadIdx.x == 0 && !task.report->failed()) task.report->Demand(Room::kSortedCandidates, total);
}

template <class Box>
__device__ Progress SuppressQuickly(const Task& task, const GpuScratch& scratch, Shared<Box>& shared, Team& team,
                                    int image) {
  const int count = task.candidate_counts[image];
  if (count > task.candidates.partition.Size(image)) {
    if (threadIdx.x == 0) task.report->Demand(Room::kCandidatesPerImage, count);
    return {};
  }
  Walk<Box, false> walk(task, scratch, shared, team, image);
  if (WalkQuickly(task, scratch.quick, shared, image, count, walk)) return walk.progress();
  DemandSortedRoute(task);
  return {};
}

// Goes on from the last round for as long as this one's `effort` allows.
template <class Box>
__device__ Progress SuppressSorted(const Task& task, const GpuScratch& scratch, Shared<Box>& shared, Team& team,
                                   int image, int round, int64_t& effort) {
  const Rules& rules = task.rules;
  const int count = scratch.first_record[image + 1] - scratch.first_record[image];
  Walk<Box, true> walk(task, scratch, shared, team, image);
  bool refused = rules.TooManyPairs(static_cast<int64_t>(scratch.totals[kPairs]), task.images);
  while (!AnyThread(refused) && !walk.Finished(count)) {
    if (effort > kRoundEffort) {
      if (threadIdx.x == 0) task.report->Continue(round);
      break;
    }
    const int size = min(kChunk, count - walk.progress().consumed);
    Entry entry{};
    if (static_cast<int>(threadIdx.x) < size) {
      const Record& record = scratch.records[scratch.first_record[image] + walk.progress().consumed + threadIdx.x];
      entry = {record.key, {image, record.label, task.source.Unpack(image, record.key).index}, record.slot};
    }
    const int64_t tests = BlockSum<kChunk>(walk.Step(entry, size));
    effort += kChunkEffort + tests / team.Muster();
    refused =
        threadIdx.x == 0 && static_cast<int64_t>(atomicAdd(scratch.totals + kTests, tests)) + tests > rules.max_tests;
  }
  if (refused) task.report->Fail(FaultKind::kTooMuchWork, 0);
  return walk.progress();
}

template <class Box>
__device__ void Help(const Task& task, const GpuScratch& scratch, Shared<Box>& shared, const Team& team) {
  const Exchange<Box> exchange(scratch, team.index());
  team.Serve([&](int size, int members) {
    const int own = static_cast<int>(threadIdx.x);
    const Sharer warp(team.member(), members);
    const Span spans = FetchSpans(exchange, size, warp);
    shared.chunk.boxes[own] = own < size ? exchange.box(own) : Box{};
    shared.chunk.labels[own] = own < size ? exchange.label(own) : 0;
    __syncthreads();
    CompareWithinChunk(task.rules, shared.chunk, exchange, size, warp);
    CompareWithBlockers(task.rules, shared.chunk, exchange, spans, warp);
  });
}

// Also returns the image's candidate count to zero for the next request.
template <class Box>
__device__ void Finish(const Task& task, const GpuScratch& scratch, int image, int kept, int64_t first_row) {
  const Share share{static_cast<int>(threadIdx.x), static_cast<int>(blockDim.x)};
  EmitImage<Box>(task, image, scratch.kept.Of(image), kept, first_row, share);
  if (threadIdx.x == 0) task.candidate_counts[image] = 0;
}

template <class Box, bool kSorted>
__global__ void __launch_bounds__(kChunk, 1)
    Suppress(const __grid_constant__ Task task, const __grid_constant__ GpuScratch scratch, Signals* signals,
             int team_size, int round) {
  Shared<Box>& shared = *DynamicShared<Shared<Box>>();
  Team team(signals, team_size);
  if (team.member() == 0) team.Muster();
  AwaitPreviousKernel();
  LetNextKernelStart();
  if (task.fit.sizes) task.CheckImageSizes(blockIdx.x * kChunk + threadIdx.x, int64_t{gridDim.x} * kChunk);
  if (team.member() > 0) return Help(task, scratch, shared, team);

  Progress progress{};
  [[maybe_unused]] int64_t effort = 0;
  for (int image = team.index(); image < task.images; image += team.count()) {
    if constexpr (kSorted) {
      progress = SuppressSorted(task, scratch, shared, team, image, round, effort);
    } else {
      progress = SuppressQuickly(task, scratch, shared, team, image);
    }
    __syncthreads();
    if (threadIdx.x == 0) scratch.progress[image] = progress;
  }
  team.Dismiss();
  // One image needs no other's count to know where its rows go, so it saves a launch.
  if (!kSorted && task.images == 1) Finish<Box>(task, scratch, 0, progress.kept, 0);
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
    Finish<Box>(task, scratch, image, kept, row);
    row += kept;
  }
}

__global__ void ReportNoRows(Report* report) { report->SetRows(kRowCounter, 0); }

template <class Box>
void Enqueue(const Task& task, GpuScratch scratch, const CudaContext& context, int round) {
  const bool sorted = scratch.record_count > 0;
  constexpr int kStaticSharedBytes = 2048;
  const int classes_that_fit = static_cast<int>(
      (context.shared_bytes_per_block - kStaticSharedBytes - sizeof(Shared<Box>)) / sizeof(ClassCounts));
  if (scratch.quick.counted_classes > classes_that_fit)
    scratch.quick.counted_classes = scratch.quick.classes = classes_that_fit;

  const int teams = std::min({task.images, context.multiprocessors, kMaxTeams});
  const bool shares_work = task.rules.suppresses && scratch.chunk_capacity > kTile;
  const int team_size = shares_work ? std::min(context.multiprocessors / teams, kMaxTeamSize) : 1;
  const Grid grid{static_cast<unsigned>(teams * team_size), kChunk,
                  sizeof(Shared<Box>) + scratch.quick.counted_classes * sizeof(ClassCounts), !sorted};
  Launch(sorted ? Suppress<Box, true> : Suppress<Box, false>, grid, context, task, scratch,
         reinterpret_cast<Signals*>(context.zeroed), team_size, round);
  if (!sorted && task.images == 1) return;
  const auto emit_blocks = static_cast<unsigned>(std::min(task.images, kEmitBlocks));
  Launch(Emit<Box>, {emit_blocks, kEmitThreads, 0, true}, context, task, scratch, round);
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
