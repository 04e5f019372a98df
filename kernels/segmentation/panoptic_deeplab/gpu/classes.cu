// Each pixel's class from its logits, in one read of them. With channels first a thread walks its pixels' channels;
// with channels last a few neighbouring lanes share each pixel, so that either way a warp reads whole sectors.
#include "kernels/core/launch.cuh"
#include "kernels/primitives/argmax.h"
#include "kernels/segmentation/panoptic_deeplab/deeplab.h"

namespace aftermath::panoptic_deeplab {
namespace {

constexpr uint32_t kThreads = 256;
// A thread has the loads of all these pixels and channels in flight together.
constexpr uint32_t kPixelsPerThread = 4;
constexpr uint32_t kChannelsAtOnce = 4;
constexpr uint32_t kMaxChannelsPerLane = 8;

// 2^lane_bits lanes share a pixel.
template <class T>
__global__ void __launch_bounds__(kThreads, 4)
    FindBestClasses(const __grid_constant__ Deeplab deeplab, uint32_t lane_bits) {
  const Planes& logits = deeplab.logits;
  const Maps& maps = deeplab.maps;
  const uint32_t lanes = 1U << lane_bits;
  const uint32_t first_channel = threadIdx.x & (lanes - 1);
  const uint32_t step = kThreads >> lane_bits;
  const uint32_t first = blockIdx.x * kPixelsPerThread * step + (threadIdx.x >> lane_bits);

  const T* values[kPixelsPerThread];
  ArgMax best[kPixelsPerThread];
#pragma unroll
  for (uint32_t i = 0; i < kPixelsPerThread; ++i) {
    const uint32_t pixel = Min(first + i * step, maps.pixels() - 1);
    const uint32_t image = logits.pixel_stride == 1 ? pixel / maps.image_pixels() : 0;
    values[i] = logits.values.As<T>() + logits.Start(maps, image, pixel - image * maps.image_pixels());
  }

#pragma unroll 1
  for (uint32_t channel = first_channel; channel < logits.channels; channel += kChannelsAtOnce * lanes) {
    // Reading the last channel again changes nothing, and spares a branch between the loads.
    const auto label = [&](uint32_t j) { return Min(channel + j * lanes, logits.channels - 1); };
    float loaded[kChannelsAtOnce][kPixelsPerThread];
#pragma unroll
    for (uint32_t j = 0; j < kChannelsAtOnce; ++j) {
#pragma unroll
      for (uint32_t i = 0; i < kPixelsPerThread; ++i)
        loaded[j][i] = Widen(values[i][size_t{label(j)} * logits.channel_stride]);
    }
#pragma unroll
    for (uint32_t j = 0; j < kChannelsAtOnce; ++j) {
#pragma unroll
      for (uint32_t i = 0; i < kPixelsPerThread; ++i) best[i].See(loaded[j][i], static_cast<int>(label(j)));
    }
  }
  LetNextKernelStart();

#pragma unroll
  for (uint32_t i = 0; i < kPixelsPerThread; ++i) {
    const int label = ArgMax::Unpack(MergeAcrossLanes(best[i].Pack(), static_cast<int>(lanes))).index;
    if (first_channel == 0 && first + i * step < maps.pixels()) deeplab.best_classes[first + i * step] = label;
#pragma unroll 1
    for (uint32_t channel = first_channel; best[i].saw_nan && channel < logits.channels; channel += lanes) {
      const T* value = values[i] + size_t{channel} * logits.channel_stride;
      if (isnan(Widen(*value))) deeplab.report->Fail(FaultKind::kNanLogit, value - logits.values.As<T>());
    }
  }
}

}  // namespace

void EnqueueBestClasses(const Deeplab& deeplab, const CudaContext& context) {
  const Planes& logits = deeplab.logits;
  if (!logits.values) return;
  uint32_t lane_bits = 0;
  while (logits.channel_stride == 1 && (1 << lane_bits) < kWarpSize &&
         (kMaxChannelsPerLane << lane_bits) < logits.channels) {
    ++lane_bits;
  }
  const uint32_t blocks = CeilDiv(deeplab.maps.pixels(), kPixelsPerThread * kThreads >> lane_bits);
  VisitFloatType(logits.values.dtype,
                 [&]<class T>(T) { Launch(FindBestClasses<T>, {blocks, kThreads}, context, deeplab, lane_bits); });
}

}  // namespace aftermath::panoptic_deeplab
