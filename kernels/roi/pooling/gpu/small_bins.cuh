// The pooling kernel for bins of few pixels. A thread pools one bin of one plane or a few, and consecutive threads take
// consecutive outputs, across RoIs. That is quickest for a small request, and where a RoI has too few bins or channels
// to pay for a table and a block of its own.
#pragma once

#include "kernels/roi/common/gpu/access.cuh"
#include "kernels/roi/common/gpu/hardware.cuh"
#include "kernels/roi/common/patches.h"
#include "kernels/roi/common/plane_reader.h"
#include "kernels/roi/pooling/problem.h"
#include "kernels/roi/tuning.h"

namespace aftermath::roi::small_bins {

inline constexpr int kThreads = 128;
inline constexpr int kPlanesPerThread = 3;

// How many planes a thread should take, or 0 if another kernel is quicker. With several, a thread works out its bin
// once for all of them, but waits for one patch of loads after another, which only a full GPU hides.
inline int PlanesPerThread(const Pooling& pooling, const CudaContext& context) {
  const int channels = pooling.features.channels;
  const int bins = pooling.binning.bins();
  const int64_t reads = pooling.MaxReadsPerBin();
  const int64_t outputs = int64_t{pooling.roi_count} * channels * bins;
  const int64_t resident_threads = int64_t{context.multiprocessors} * kResidentThreads;
  const int sharing = channels == 1 || tuning::roi_shared_planes() == 0 ? 1 : kPlanesPerThread;
  if (outputs > INT32_MAX) return 0;

  const bool small_request = outputs <= resident_threads / 2;
  if (small_request && reads <= tuning::roi_small_request_reads()) return 1;
  const bool little_per_roi = channels <= 4 || bins <= 16;
  if (little_per_roi && reads <= tuning::roi_few_values_reads()) return sharing;
  const bool fills_gpu_by_bins = outputs >= resident_threads * channels;
  if (pooling.reduction == Reduction::kMax && channels <= 8 && fills_gpu_by_bins &&
      reads <= tuning::roi_full_gpu_reads()) {
    return sharing;
  }
  const bool many_rois_of_few_bins = bins <= 4 && outputs >= resident_threads / 4;
  return many_rois_of_few_bins && reads <= tuning::roi_few_bins_reads() ? 1 : 0;
}

// The thread index runs through the bins fastest, then the groups of kPlanes channels, then the RoIs.
template <class Axis, class T, int kPlanes, int kColumns>
__global__ void __launch_bounds__(kThreads) Pool(const Pooling pooling, const unsigned threads_per_roi) {
  const Features& map = pooling.features;
  const Binning& binning = pooling.binning;
  if (pooling.budget.Idle(*pooling.report)) return;
  const unsigned thread = blockIdx.x * kThreads + threadIdx.x;
  const auto index = static_cast<int>(thread / threads_per_roi);
  const unsigned bin = thread % threads_per_roi % binning.bins();
  const int channel = static_cast<int>(thread % threads_per_roi / binning.bins()) * kPlanes;
  Roi roi{};
  if (index >= pooling.roi_count || !pooling.Read(index, roi)) return;
  const auto grid = pooling.GridOf<Axis>(roi);
  const Samples down = grid.rows.SamplesOf(static_cast<int>(bin / binning.width));
  const Samples across = grid.columns.SamplesOf(static_cast<int>(bin % binning.width));
  if (!pooling.budget.Admits(index, grid.samples() * map.channels, *pooling.report)) return;

  const PlaneReader<T, kPlanes> pixel(map, roi.image, channel);

  float values[kPlanes];
  PoolPatches<2 * Axis::kSampleTaps, kColumns>(grid, down, across, pixel, values);
  T* pooled = static_cast<T*>(pooling.pooled) + pooling.PooledStart(index, channel) + bin;
#pragma unroll
  for (int plane = 0; plane < kPlanes; ++plane) {
    if (plane < pixel.planes()) *Advance(pooled, plane * binning.bins()) = Narrow<T>(values[plane]);
  }
}

// Returns false, and launches nothing, if the request does not suit this kernel.
template <class Axis, class T>
bool TryToEnqueue(const Pooling& pooling, const CudaContext& context) {
  const int planes = PlanesPerThread(pooling, context);
  if (planes == 0) return false;
  const unsigned threads_per_roi = CeilDiv(pooling.features.channels, planes) * pooling.binning.bins();
  // A patch is as wide as there are registers for, unless most of it would read a pixel again.
  constexpr int kNarrowBinReads = Axis::kWeighted ? 4 : 32;
  const auto one_plane = tuning::roi_narrow_patch() != 0 && pooling.MaxReadsPerBin() <= kNarrowBinReads
                             ? Pool<Axis, T, 1, 2>
                             : Pool<Axis, T, 1, 4>;
  Launch(planes == 1 ? one_plane : Pool<Axis, T, kPlanesPerThread, 2>,
         {CeilDiv(threads_per_roi * pooling.roi_count, kThreads), kThreads}, context, pooling, threads_per_roi);
  return true;
}

}  // namespace aftermath::roi::small_bins
