// Prepares the full-sort path. All the request's candidates are sorted twice. The first sort, by image and class,
// applies top_k and gives each class a span for its suppressors. The second gives the order in which suppression takes
// them.

// clang-format off
#include "kernels/primitives/merge_sort.cuh"
// clang-format on

#include <thrust/binary_search.h>
#include <thrust/execution_policy.h>
#include <thrust/fill.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>
#include <thrust/system_error.h>

#include "kernels/detection/suppression/gpu/scratch.h"
#include "kernels/primitives/reduce.cuh"

namespace aftermath::detection {
namespace {

constexpr int kThreads = 256;
constexpr int kBlocksPerImage = 128;
// As a record's image, this sorts it to the end, where no image reads it.
constexpr int kLeftOut = INT32_MAX;

struct RecordOrder {
  bool class_first;

  __device__ bool operator()(const SortRecord& a, const SortRecord& b) const {
    if (a.image != b.image) return a.image < b.image;
    if (class_first && a.label != b.label) return a.label < b.label;
    if (ScoreBits(a.key) != ScoreBits(b.key)) return a.key > b.key;
    if (a.label != b.label) return a.label < b.label;
    return a.original_index != b.original_index ? a.original_index < b.original_index : a.key > b.key;
  }
};

__device__ int GlobalThread() { return static_cast<int>(blockIdx.x * kThreads + threadIdx.x); }

__device__ void AddToTotal(const GpuScratch& scratch, Total total, int64_t amount) {
  amount = BlockSum<kThreads>(amount);
  if (threadIdx.x == 0 && amount > 0) atomicAdd(scratch.totals + total, amount);
}

// Copies each image's keys into `records`. Their number was sized from the previous attempt, so if the sender has
// changed a shared input since, this asks for more capacity again.
__global__ void ListRecords(const __grid_constant__ Task task, const __grid_constant__ GpuScratch scratch) {
  __shared__ int64_t start;
  const int image = static_cast<int>(blockIdx.x);
  const int count = task.candidate_counts[image];
  if (count > task.candidates.partition.Size(image))
    return task.report->RequestCapacity(Capacity::kCandidatesPerImage, count);
  for (int first = static_cast<int>(blockIdx.y) * kThreads; first < count;
       first += static_cast<int>(gridDim.y) * kThreads) {
    const int size = min(kThreads, count - first);
    __syncthreads();
    if (threadIdx.x == 0) start = static_cast<int64_t>(atomicAdd(scratch.totals + kRecordsListed, size));
    __syncthreads();
    if (start + size > scratch.record_count) {
      task.report->RequestCapacity(Capacity::kSortedCandidates, start + size);
    } else if (static_cast<int>(threadIdx.x) < size) {
      const Key key = task.candidates.Of(image)[first + threadIdx.x];
      const Candidate candidate = task.source.Unpack(image, key);
      scratch.records[start + threadIdx.x] = {key, image, candidate.label,
                                              static_cast<int>(task.source.OriginalIndex(candidate)), 0};
    }
  }
}

// After the sort by class, a class's slot is the position of its first record.
__global__ void AssignSlots(const __grid_constant__ GpuScratch scratch) {
  const int place = GlobalThread();
  if (place >= scratch.record_count) return;
  SortRecord& own = scratch.records[place];
  own.class_slot = PartitionPoint(place, [&](int other) {
    return scratch.records[other].image != own.image || scratch.records[other].label != own.label;
  });
  scratch.class_counts[place] = {};
}

__global__ void ApplyTopK(const __grid_constant__ Task task, const __grid_constant__ GpuScratch scratch) {
  const int place = GlobalThread();
  int pairs = 0;
  if (place < scratch.record_count && scratch.records[place].image != kLeftOut) {
    const int rank = place - scratch.records[place].class_slot;
    if (rank >= task.rules.top_k) scratch.records[place].image = kLeftOut;
    if (rank < min(task.rules.top_k, task.rules.max_per_class) && !task.rules.class_agnostic) pairs = rank;
  }
  AddToTotal(scratch, kPairs, pairs);
}

// Under class_agnostic all of an image's candidates can meet each other, so its pairs are counted here.
__global__ void StartImages(const __grid_constant__ Task task, const __grid_constant__ GpuScratch scratch) {
  const int image = GlobalThread();
  int64_t pairs = 0;
  if (image < task.images) {
    scratch.progress[image] = {};
    if (task.rules.class_agnostic) pairs = Pairs(scratch.first_record[image + 1] - scratch.first_record[image]);
  }
  AddToTotal(scratch, kPairs, pairs);
}

struct ImageOf {
  __host__ __device__ int operator()(const SortRecord& record) const { return record.image; }
};

}  // namespace

size_t SortBytes(int records) { return MergeSortBytes<SortRecord, RecordOrder>(records); }

void EnqueueSort(const Task& task, const GpuScratch& scratch, const CudaContext& context) try {
  const auto on_stream = thrust::cuda::par_nosync.on(context.stream);
  const auto grid_for = [](int64_t items) { return Grid{static_cast<unsigned>(CeilDiv(items, kThreads)), kThreads}; };
  const auto sort = [&](bool class_first) {
    EnqueueMergeSort(scratch.records, scratch.record_count, RecordOrder{class_first},
                     {scratch.sort_space, scratch.sort_bytes}, context.stream);
  };
  const Grid each_record = grid_for(scratch.record_count);
  const dim3 each_list(task.images, Min<unsigned>(CeilDiv(each_record.blocks.x, task.images), kBlocksPerImage));

  EnqueueClear(scratch.totals, kTotals * sizeof(*scratch.totals), context);
  thrust::fill_n(on_stream, scratch.records, scratch.record_count, SortRecord{.image = kLeftOut});
  Launch(ListRecords, {each_list, kThreads}, context, task, scratch);
  sort(true);
  Launch(AssignSlots, each_record, context, scratch);
  Launch(ApplyTopK, each_record, context, task, scratch);
  sort(false);
  const auto images = thrust::make_transform_iterator(scratch.records, ImageOf());
  thrust::lower_bound(on_stream, images, images + scratch.record_count, thrust::make_counting_iterator(0),
                      thrust::make_counting_iterator(task.images + 1), scratch.first_record);
  Launch(StartImages, grid_for(task.images), context, task, scratch);
} catch (const thrust::system_error& error) {
  ThrowCudaError(static_cast<cudaError_t>(error.code().value()));
}

}  // namespace aftermath::detection
