// Decodes a head on the GPU. Each kernel reads the scores once, with many loads in flight, and touches a box only if
// its score passes. Which kernel runs depends on whether an anchor must choose among its classes, and on the order of
// axes.
#include "kernels/detection/heads/decode.h"
#include "kernels/detection/heads/logit_check.h"
#include "kernels/detection/selection/scan.cuh"

namespace aftermath::detection {
namespace {

constexpr int kThreads = 256;
// Eight threads split an anchor's classes and load ten each at a time, which takes COCO's eighty in one batch.
constexpr int kThreadsPerAnchor = 8;
constexpr int kInFlight = 10;

// Every kernel starts with this. The warps of the grid share the images. All lanes of a warp make the same check, so
// that it reaches the kernel's first barrier in one piece.
__device__ void StartDecoding(const Task& task, const Head& head) {
  LetNextKernelStart();
  if (!head.has_logits()) return;
  const int64_t warps_in_block = blockDim.x / kWarpSize;
#pragma unroll 1
  for (int64_t image = blockIdx.x * warps_in_block + Warp(); image < task.images; image += gridDim.x * warps_in_block) {
    CheckLogits(task, head, static_cast<int>(image));
  }
  __syncwarp();
}

// The `Scores` of scan.cuh, for a head in which every class may be a candidate.
struct ScannedHead : Head {
  __device__ void Start(const Task& task) const { StartDecoding(task, *this); }
};

// Reads every kThreadsPerAnchor-th class from `first_label` on, for kWidth neighbouring anchors. For each batch of an
// anchor's classes that it cannot skip, it calls note(anchor, packed ArgMax). `first` is class 0, and `stride` is the
// distance between classes in vectors.
template <class T, int kWidth, class Note>
__device__ void FindBestClasses(const Head& head, const Vector<T, kWidth>* first, int stride, int first_label,
                                Note note) {
  Vector<T, kWidth> objectness{};
  if (head.has_objectness()) objectness = first[-stride];
  for (int label = first_label; label < head.classes; label += kThreadsPerAnchor * kInFlight) {
    Vector<T, kWidth> loaded[kInFlight];
    // Past the last class it loads the first again, which changes nothing and keeps the loads unconditional.
    const auto nth = [&](int i) {
      return label + i * kThreadsPerAnchor < head.classes ? label + i * kThreadsPerAnchor : label;
    };
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) loaded[i] = first[nth(i) * stride];
#pragma unroll
    for (int anchor = 0; anchor < kWidth; ++anchor) {
      const float multiplier = head.has_objectness() ? head.Multiplier(Widen(objectness.values[anchor])) : 1;
      const auto channel = [&](int i) { return Widen(loaded[i].values[anchor]); };
      bool all_skipped = true;
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) all_skipped &= head.skipped.Contain(channel(i), multiplier);
      if (all_skipped) continue;
      ArgMax best{-INFINITY, label};
      bool all_valid = true;
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        best.See(channel(i) * multiplier, label + i * kThreadsPerAnchor);
        all_valid &= head.valid.Contains(channel(i) * multiplier);
      }
      best.saw_nan = !all_valid;
      note(anchor, best.Pack());
    }
  }
}

// `packed` is the largest that FindBestClasses noted, or zero. The whole warp calls this.
__device__ void AppendBest(const Task& task, const Head& head, Anchor anchor, unsigned long long packed) {
  Append(task, packed != 0 ? head.SelectBest(task, anchor, ArgMax::Unpack(packed)) : ScoredCandidate{});
}

// Channels first: a lane takes kWidth neighbouring anchors, and the warps share their classes. Half precision has
// twice the anchors in a lane, so it needs more registers and fits fewer blocks.
template <class T, int kWidth>
__global__ void __launch_bounds__(kThreads, sizeof(T) == sizeof(float) ? 4 : 3)
    DecodeChannelsFirst(const __grid_constant__ Task task, const __grid_constant__ Head head) {
  constexpr int kAnchors = kWarpSize * kWidth;
  static_assert(kAnchors <= kThreads && kThreads == kThreadsPerAnchor * kWarpSize);
  __shared__ unsigned long long packed[kAnchors];
  StartDecoding(task, head);
  if (threadIdx.x < kAnchors) packed[threadIdx.x] = 0;
  __syncthreads();

  const unsigned tiles = CeilDiv(head.anchors, kAnchors);
  const auto image = static_cast<int>(blockIdx.x / tiles);
  const auto first_anchor = static_cast<int>(blockIdx.x % tiles * kAnchors);
  const Anchor own{image, first_anchor + Lane() * kWidth};
  if (own.index < head.anchors) {
    FindBestClasses(head, reinterpret_cast<const Vector<T, kWidth>*>(head.values.As<T>() + head.Position(own, 0)),
                    head.anchors / kWidth, Warp(),
                    [&](int i, unsigned long long best) { atomicMax(packed + Lane() * kWidth + i, best); });
  }
  __syncthreads();
  if (threadIdx.x < kAnchors)
    AppendBest(task, head, {image, first_anchor + static_cast<int>(threadIdx.x)}, packed[threadIdx.x]);
}

// Neighbouring lanes that work on one anchor.
template <int kLanes>
struct LaneGroup {
  static constexpr int kCount = kLanes;

  static __device__ int Index() { return Lane() % kCount; }

  static __device__ ArgMax FindBest(const Head& head, Anchor anchor) {
    ArgMax own{-INFINITY, Index()};
    for (int label = Index(); label < head.classes; label += kCount) {
      own.See(head.Channel(anchor, label), label);
    }
    return ArgMax::Unpack(MergeAcrossLanes(own.Pack(), kLanes));
  }

  static __device__ unsigned long long SumTerms(const Head& head, Anchor anchor, float highest) {
    unsigned long long sum = 0;
    for (int label = Index(); label <= head.classes; label += kCount) {
      sum += InFixedPoint(Exp(head.Channel(anchor, label) - highest));
    }
    for (int step = 1; step < kLanes; step *= 2) sum += __shfl_xor_sync(kWholeWarp, sum, step);
    return sum;
  }

  // The anchor's image is past the last one if the group has nothing to do.
  static __device__ Anchor OwnAnchor(const Head& head) {
    const unsigned anchor = blockIdx.x * (kThreads / kCount) + threadIdx.x / kCount;
    return {static_cast<int>(anchor / head.anchors), static_cast<int>(anchor % head.anchors)};
  }

  static Grid Over(int anchors) { return {CeilDiv<unsigned>(anchors, kThreads / kLanes), kThreads}; }
};

// Channels last: neighbouring lanes share an anchor's classes.
template <class T>
__global__ void __launch_bounds__(kThreads)
    DecodeChannelsLast(const __grid_constant__ Task task, const __grid_constant__ Head head) {
  using Lanes = LaneGroup<kThreadsPerAnchor>;
  StartDecoding(task, head);
  const Anchor anchor = Lanes::OwnAnchor(head);
  unsigned long long packed = 0;
  if (anchor.image < task.images) {
    FindBestClasses(head, reinterpret_cast<const Vector<T, 1>*>(head.values.As<T>() + head.Position(anchor, 0)), 1,
                    Lanes::Index(), [&](int /*anchor*/, unsigned long long best) { packed = Max(packed, best); });
  }
  if (!__any_sync(kWholeWarp, packed != 0)) return;
  packed = MergeAcrossLanes(packed, kThreadsPerAnchor);
  AppendBest(task, head, anchor, Lanes::Index() == 0 ? packed : 0);
}

__global__ void __launch_bounds__(kThreads)
    DecodeSoftmax(const __grid_constant__ Task task, const __grid_constant__ Head head) {
  using Lanes = LaneGroup<kWarpSize>;
  StartDecoding(task, head);
  const Anchor anchor = Lanes::OwnAnchor(head);
  if (anchor.image < task.images)
    head.SelectSoftmax<Lanes>(task, anchor, [&](const ScoredCandidate& candidate) { Append(task, candidate); });
}

// A thread takes an anchor.
__global__ void __launch_bounds__(kThreads)
    DecodeChosenClasses(const __grid_constant__ Task task, const __grid_constant__ Head head) {
  StartDecoding(task, head);
  const Anchor anchor = LaneGroup<1>::OwnAnchor(head);
  Append(task, anchor.image < task.images ? head.SelectChosen(task, anchor) : ScoredCandidate{});
}

template <class T, int kWidth>
void EnqueueChannelsFirst(const Task& task, const Head& head, const CudaContext& context) {
  const auto blocks = static_cast<unsigned>(task.images * CeilDiv(head.anchors, kWarpSize * kWidth));
  Launch(DecodeChannelsFirst<T, kWidth>, {blocks, kThreads}, context, task, head);
}

template <class T>
void EnqueueBestClasses(const Task& task, const Head& head, const CudaContext& context) {
  constexpr int kWidest = 16 / sizeof(T);
  if (head.channels_last) {
    Launch(DecodeChannelsLast<T>, LaneGroup<kThreadsPerAnchor>::Over(task.images * head.anchors), context, task, head);
  } else if (head.anchors % kWidest == 0 && tuning::wide_head_loads() != 0) {
    EnqueueChannelsFirst<T, kWidest>(task, head, context);
  } else {
    EnqueueChannelsFirst<T, 1>(task, head, context);
  }
}

}  // namespace

void EnqueueDecode(const Task& task, const Head& head, const CudaContext& context) {
  if (head.activation == Activation::kSoftmax) {
    Launch(DecodeSoftmax, LaneGroup<kWarpSize>::Over(task.images * head.anchors), context, task, head);
  } else if (head.scoring == Scoring::kChosenClass) {
    Launch(DecodeChosenClasses, LaneGroup<1>::Over(task.images * head.anchors), context, task, head);
  } else if (head.multi_label) {
    EnqueueScan(task, ScannedHead{head}, context);
  } else {
    VisitFloatType(head.values.dtype, [&]<class T>(T) { EnqueueBestClasses<T>(task, head, context); });
  }
}

}  // namespace aftermath::detection
