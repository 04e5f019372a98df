// To expand runs, each thread finds the run of its first element by binary search, and writes 16 bytes.
//
// To find runs, the map is cut into a fixed number of segments, with a warp for each. One pass counts the runs that end
// in each segment. A second, which finds the map in the L2 cache, writes them after those of the earlier segments.

#include "kernels/core/element.h"
#include "kernels/core/launch.cuh"
#include "kernels/primitives/bits.h"
#include "kernels/primitives/reduce.cuh"
#include "kernels/primitives/runs.h"

namespace aftermath {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarpSize;

// The last run also stands for the padding.
__device__ int64_t RunAt(const LabelRun* runs, int64_t count, int64_t position) {
  return PartitionPoint(count - 1, [&](int64_t run) { return runs[run].end <= position; });
}

template <class T>
struct alignas(16) Vector {
  static constexpr int kElements = 16 / sizeof(T);
  T elements[kElements];
};

template <class T>
__global__ void Expand(const LabelRun* runs, int64_t count, Vector<T>* vectors, int64_t elements) {
  const int64_t index = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const int64_t first = index * Vector<T>::kElements;
  if (first >= elements) return;
  LabelRun run{};
  Vector<T> vector;
  for (int i = 0; i < Vector<T>::kElements; ++i) {
    if (run.end <= first + i) run = runs[RunAt(runs, count, first + i)];
    vector.elements[i] = static_cast<T>(run.value);
  }
  vectors[index] = vector;
}

__device__ int64_t RunsBefore(const RunSearch& search, int segment) {
  int64_t sum = 0;
  for (int earlier = Lane(); earlier < segment; earlier += kWarpSize) sum += search.in_segment[earlier];
  return WarpReduce(sum, cooperative_groups::plus<int64_t>());
}

// Without `runs` this is the first pass, which only counts.
__global__ void FindEnds(const int32_t* map, int64_t elements, RunSearch* search, LabelRun* runs, int64_t capacity) {
  const int segment = static_cast<int>(blockIdx.x) * kWarps + Warp();
  const int64_t length = RoundUp(CeilDiv(elements, RunSearch::kSegments), kWarpSize);
  const int64_t end = Min((segment + 1) * length, elements);
  int64_t found = runs == nullptr ? 0 : RunsBefore(*search, segment);
  for (int64_t start = segment * length; start < end; start += kWarpSize) {
    const int64_t position = start + Lane();
    const bool ends_run = position < end && (position + 1 == elements || map[position] != map[position + 1]);
    const unsigned enders = __ballot_sync(kWholeWarp, ends_run);
    const int64_t place = found + __popc(enders & LanesBelow());
    if (ends_run && place < capacity) runs[place] = {position + 1, map[position]};
    found += __popc(enders);
  }
  if (Lane() != 0) return;
  if (runs == nullptr) search->in_segment[segment] = static_cast<int32_t>(found);
  if (runs != nullptr && segment == RunSearch::kSegments - 1) search->total = found;
}

}  // namespace

void EnqueueExpandRuns(const LabelRun* runs, int64_t count, DType dtype, void* data, int64_t elements,
                       const CudaContext& context) {
  VisitIntegerType(dtype, [&]<class T>(T) {
    const auto blocks = static_cast<unsigned>(CeilDiv(elements, kThreads * Vector<T>::kElements));
    Launch(Expand<T>, {blocks, kThreads}, context, runs, count, static_cast<Vector<T>*>(data), elements);
  });
}

void EnqueueFindRuns(const int32_t* map, int64_t elements, RunSearch* search, int64_t capacity,
                     const CudaContext& context) {
  const Grid grid{RunSearch::kSegments / kWarps, kThreads};
  Launch(FindEnds, grid, context, map, elements, search, static_cast<LabelRun*>(nullptr), int64_t{0});
  Launch(FindEnds, grid, context, map, elements, search, reinterpret_cast<LabelRun*>(search + 1), capacity);
}

}  // namespace aftermath
