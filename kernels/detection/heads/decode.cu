// A head's candidates on the GPU. Each kernel reads the scores once, with many loads in flight, and touches a box only
// if its score passes. Which one runs depends on whether an anchor must choose among its classes, and on where they
// lie.
#include "kernels/detection/heads/decode.h"
#include "kernels/detection/selection/scan.cuh"

namespace aftermath::detection {
namespace {

constexpr int kThreads = 256;
// Eight threads share an anchor's classes, ten each at a time, which takes COCO's eighty in one go.
constexpr int kSharers = 8;
constexpr int kInFlight = 10;

template <class T, int kSize>
struct alignas(kSize * sizeof(T)) Run {
  T values[kSize];
};

// Goes through one sharer's classes for kWidth neighbouring anchors, and calls note(anchor, Best::Pack()) for each
// batch of them that may hold a candidate. `first` is class 0, and `stride` counts Runs.
template <class T, int kWidth, class Note>
__device__ void FindBests(const Head& head, const Run<T, kWidth>* first, int stride, int sharer, Note note) {
  Run<T, kWidth> objectness{};
  if (head.has_objectness()) objectness = first[-stride];
  for (int label = sharer; label < head.classes; label += kSharers * kInFlight) {
    Run<T, kWidth> runs[kInFlight];
    // Seeing the first class again changes nothing, and keeps the loads unconditional.
    const auto nth = [&](int i) { return label + i * kSharers < head.classes ? label + i * kSharers : label; };
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) runs[i] = first[nth(i) * stride];
#pragma unroll
    for (int anchor = 0; anchor < kWidth; ++anchor) {
      const float factor = head.has_objectness() ? Widen(objectness.values[anchor]) : 1;
      const auto value = [&](int i) { return Widen(runs[i].values[anchor]) * factor; };
      bool all_below = true;
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) all_below &= value(i) < head.floor;
      if (all_below) continue;
      Best best{-INFINITY, label};
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) best.See(value(i), label + i * kSharers);
      note(anchor, best.Pack());
    }
  }
}

// `packed` is the largest that FindBests noted, or zero.
__device__ void AppendBest(const Task& task, const Head& head, Anchor anchor, unsigned long long packed) {
  Append(task, packed != 0 ? head.OfferBest(task, anchor, Best::Unpack(packed)) : ScoredCandidate{});
}

// Channels first: a lane takes kWidth neighbouring anchors, and the warps share their classes.
template <class T, int kWidth>
__global__ void __launch_bounds__(kThreads, 3)
    BestOfColumns(const __grid_constant__ Task task, const __grid_constant__ Head head) {
  constexpr int kAnchors = kWarpSize * kWidth;
  static_assert(kAnchors <= kThreads && kThreads == kSharers * kWarpSize);
  __shared__ unsigned long long packed[kAnchors];
  LetNextKernelStart();
  if (threadIdx.x < kAnchors) packed[threadIdx.x] = 0;
  __syncthreads();

  const unsigned tiles = CeilDiv(head.anchors, kAnchors);
  const auto image = static_cast<int>(blockIdx.x / tiles);
  const auto first_anchor = static_cast<int>(blockIdx.x % tiles * kAnchors);
  const Anchor own{image, first_anchor + Lane() * kWidth};
  if (own.index < head.anchors) {
    FindBests(head, reinterpret_cast<const Run<T, kWidth>*>(head.values.As<T>() + head.Position(own, 0)),
              head.anchors / kWidth, Warp(),
              [&](int i, unsigned long long best) { atomicMax(packed + Lane() * kWidth + i, best); });
  }
  __syncthreads();
  if (threadIdx.x < kAnchors)
    AppendBest(task, head, {image, first_anchor + static_cast<int>(threadIdx.x)}, packed[threadIdx.x]);
}

template <int kLanes>
struct LaneGroup {
  static constexpr int kCount = kLanes;

  static __device__ int Index() { return Lane() % kCount; }

  static __device__ unsigned long long Largest(unsigned long long value) {
    for (int step = 1; step < kLanes; step *= 2) value = Max(value, __shfl_xor_sync(kWholeWarp, value, step));
    return value;
  }

  static __device__ Best FindBest(const Head& head, Anchor anchor) {
    Best own{-INFINITY, Index()};
    for (int label = Index(); label < head.classes; label += kCount) {
      own.See(head.values.Float(head.Position(anchor, label)), label);
    }
    return Best::Unpack(Largest(own.Pack()));
  }

  static __device__ unsigned long long SumTerms(const Head& head, Anchor anchor, float highest) {
    unsigned long long sum = 0;
    for (int label = Index(); label <= head.classes; label += kCount) {
      sum += InFixedPoint(Exp(head.values.Float(head.Position(anchor, label)) - highest));
    }
    for (int step = 1; step < kLanes; step *= 2) sum += __shfl_xor_sync(kWholeWarp, sum, step);
    return sum;
  }

  // Its image is past the last if the group has nothing to do.
  static __device__ Anchor OwnAnchor(const Head& head) {
    const unsigned anchor = blockIdx.x * (kThreads / kLanes) + threadIdx.x / kLanes;
    return {static_cast<int>(anchor / head.anchors), static_cast<int>(anchor % head.anchors)};
  }

  static Grid Over(int anchors) { return {CeilDiv<unsigned>(anchors, kThreads / kLanes), kThreads}; }
};

// Channels last: neighbouring lanes share an anchor's classes.
template <class T>
__global__ void __launch_bounds__(kThreads)
    BestOfRows(const __grid_constant__ Task task, const __grid_constant__ Head head) {
  using Sharers = LaneGroup<kSharers>;
  LetNextKernelStart();
  const Anchor anchor = Sharers::OwnAnchor(head);
  unsigned long long packed = 0;
  if (anchor.image < task.images) {
    FindBests(head, reinterpret_cast<const Run<T, 1>*>(head.values.As<T>() + head.Position(anchor, 0)), 1,
              Sharers::Index(), [&](int /*anchor*/, unsigned long long best) { packed = Max(packed, best); });
  }
  if (!__any_sync(kWholeWarp, packed != 0)) return;
  packed = Sharers::Largest(packed);
  AppendBest(task, head, anchor, Sharers::Index() == 0 ? packed : 0);
}

__global__ void __launch_bounds__(kThreads)
    Softmax(const __grid_constant__ Task task, const __grid_constant__ Head head) {
  using Lanes = LaneGroup<kWarpSize>;
  LetNextKernelStart();
  const Anchor anchor = Lanes::OwnAnchor(head);
  if (anchor.image < task.images)
    head.OfferSoftmax<Lanes>(task, anchor, [&](const ScoredCandidate& offer) { Append(task, offer); });
}

template <class T, int kWidth>
void EnqueueColumns(const Task& task, const Head& head, const CudaContext& context) {
  const auto blocks = static_cast<unsigned>(task.images * CeilDiv(head.anchors, kWarpSize * kWidth));
  Launch(BestOfColumns<T, kWidth>, {blocks, kThreads}, context, task, head);
}

template <class T>
void EnqueueBests(const Task& task, const Head& head, const CudaContext& context) {
  constexpr int kWidest = 16 / sizeof(T);
  if (head.channels_last) {
    Launch(BestOfRows<T>, LaneGroup<kSharers>::Over(task.images * head.anchors), context, task, head);
  } else if (head.anchors % kWidest == 0) {
    EnqueueColumns<T, kWidest>(task, head, context);
  } else {
    EnqueueColumns<T, 1>(task, head, context);
  }
}

}  // namespace

void EnqueueCandidates(const Task& task, const Head& head, const CudaContext& context) {
  if (head.scoring == Scoring::kSoftmax) {
    Launch(Softmax, LaneGroup<kWarpSize>::Over(task.images * head.anchors), context, task, head);
  } else if (head.multi_label || head.scoring == Scoring::kScoreAndClass) {
    // A channel alone does not bound its product with the objectness.
    EnqueueScan(task, head, head.has_objectness() ? -INFINITY : head.floor, context);
  } else {
    VisitFloatType(head.values.dtype, [&]<class T>(T) { EnqueueBests<T>(task, head, context); });
  }
}

}  // namespace aftermath::detection
