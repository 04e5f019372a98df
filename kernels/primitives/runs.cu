// To expand runs, each thread finds the run of its first element by binary search, and writes 16 bytes. To find runs,
// CUB selects the positions at which one ends.
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/permutation_iterator.h>
#include <thrust/iterator/transform_iterator.h>
#include <thrust/iterator/transform_output_iterator.h>

#include <cub/device/device_select.cuh>

#include "kernels/core/element.h"
#include "kernels/core/launch.cuh"
#include "kernels/primitives/bits.h"
#include "kernels/primitives/runs.h"

namespace aftermath {
namespace {

constexpr int kThreads = 256;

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

struct EndsRun {
  const int32_t* map;
  int elements;

  __host__ __device__ bool operator()(int position) const {
    return position + 1 == elements || map[position] != map[position + 1];
  }
};

struct RunEndingAt {
  const int32_t* map;

  __host__ __device__ LabelRun operator()(int position) const { return {position + 1, map[position]}; }
};

// Sends every run that does not fit to one spare place.
struct AtMost {
  int64_t last;

  __host__ __device__ int64_t operator()(int64_t index) const { return Min(index, last); }
};

}  // namespace

void EnqueueExpandRuns(const LabelRun* runs, int64_t count, DType dtype, void* data, int64_t elements,
                       const CudaContext& context) {
  VisitIntegerType(dtype, [&]<class T>(T) {
    const auto blocks = static_cast<unsigned>(CeilDiv(elements, kThreads * Vector<T>::kElements));
    Launch(Expand<T>, {blocks, kThreads}, context, runs, count, static_cast<Vector<T>*>(data), elements);
  });
}

int64_t EnqueueFindRuns(const int32_t* map, int64_t elements, RunSearch* search, int64_t room,
                        const CudaContext& context) {
  if (elements > INT32_MAX) return -1;
  auto* runs = reinterpret_cast<LabelRun*>(search + 1);
  size_t scratch_bytes = 0;
  const auto select = [&](void* scratch, int64_t capacity) {
    const auto places = thrust::make_transform_iterator(thrust::counting_iterator<int64_t>(0), AtMost{capacity});
    const auto output =
        thrust::make_transform_output_iterator(thrust::make_permutation_iterator(runs, places), RunEndingAt{map});
    const auto count = static_cast<int>(elements);
    CheckCuda(cub::DeviceSelect::If(scratch, scratch_bytes, thrust::counting_iterator<int>(0), output, &search->total,
                                    count, EndsRun{map, count}, context.stream));
  };
  select(nullptr, 0);
  const int64_t capacity = room - 1 - static_cast<int64_t>(CeilDiv(scratch_bytes, sizeof(LabelRun)));
  if (capacity >= 0) select(runs + capacity + 1, capacity);
  return capacity;
}

}  // namespace aftermath
