#include "kernels/roi/budget.cuh"
#include "kernels/roi/pool_bins.cuh"
#include "kernels/roi/pooling.h"

namespace aftermath::roi {
namespace {

constexpr int kThreads = 128;

template <class Axis, class T>
__global__ void __launch_bounds__(kThreads) PoolRois(const Pooling pooling, int run) {
  const Features& map = pooling.features;
  Roi roi{};
  if (!pooling.Read(blockIdx.x, roi)) return;
  const auto grid = pooling.GridOf<Axis>(roi);
  if (!pooling.budget.Admits(blockIdx.x, grid.samples() * map.channels, *pooling.report)) return;
  const T* image = map.values.As<T>() + map.Start(roi.image, 0);
  T* pooled = static_cast<T*>(pooling.pooled) + pooling.PooledStart(blockIdx.x, 0);
  const int first = static_cast<int>(blockIdx.y) * run;
  PoolBins(
      grid, pooling.binning, first, Min(first + run, map.channels * pooling.binning.bins()),
      [&](int plane, int y, int x) {
        return Widen(image[plane * map.channel_stride() + (y * map.width + x) * map.pixel_stride()]);
      },
      [&](int item, float value) { pooled[item] = Narrow<T>(value); });
}

}  // namespace

void PoolOnGpu(const Pooling& pooling, const CudaContext& context) {
  ScheduleIfNeeded(pooling, context);
  const int values = Max(pooling.features.channels * pooling.binning.bins(), 1);
  const int run = RoundUp(CeilDiv(values, 65535), kThreads);
  VisitFloatType(pooling.features.values.dtype, [&]<class T>(T) {
    Launch(pooling.reduction == Reduction::kMax ? PoolRois<MaxAxis, T> : PoolRois<MeanAxis, T>,
           {dim3(pooling.roi_count, CeilDiv(values, run)), kThreads}, context, pooling, run);
  });
}

}  // namespace aftermath::roi
