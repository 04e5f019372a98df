#include "kernels/roi/pooling/cpu/roi_simd.h"

#include <array>

#include "kernels/roi/common/patches.h"
#include "kernels/roi/common/plane_reader.h"
#include "kernels/roi/tuning.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/roi/pooling/cpu/roi_simd.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace aftermath::roi::HWY_NAMESPACE {
namespace {

template <class Axis, class T, int kPlanes>
[[gnu::flatten]] void PoolSmallRoiBy(const Pooling& pooling, const Roi& roi, int index) {
  const Features map = pooling.features;
  const Binning binning = pooling.binning;
  const auto grid = pooling.GridOf<Axis>(roi);
  // The columns' samples are worked out ahead, so that no mispredicted branch also waits for a division.
  std::array<Samples, kMaxSmallRoiSamples> across;
  for (int x = 0; x < binning.width; ++x) across[x] = grid.columns.SamplesOf(x);
  for (int y = 0; y < binning.height; ++y) {
    const Samples down = grid.rows.SamplesOf(y);
    for (int channel = 0; channel < map.channels; channel += kPlanes) {
      const PlaneReader<T, kPlanes> pixel(map, roi.image, channel);
      const int planes = pixel.planes();
      T* pooled = static_cast<T*>(pooling.pooled) + pooling.PooledStart(index, channel) + y * binning.width;

      for (int x = 0; x < binning.width; ++x) {
        float bin[kPlanes];
        PoolPatches<2, 2 * Axis::kSampleTaps>(grid, down, across[x], pixel, bin);
        for (int plane = 0; plane < kPlanes; ++plane)
          pooled[Min(plane, planes - 1) * binning.bins() + x] = Narrow<T>(bin[plane]);
      }
    }
  }
}

}  // namespace

[[gnu::flatten]] void FillTaps(const Pooling& pooling, const Roi& roi, TapTable& table) {
  if (pooling.reduction == Reduction::kMax) return table.Fill(pooling.GridOf<MaxAxis>(roi));
  table.Fill(pooling.GridOf<MeanAxis>(roi));
}

void PoolSmallRoi(const Pooling& pooling, const Roi& roi, int index) {
  VisitFloatType(pooling.features.values.dtype, [&]<class T>(T) {
    const bool one_plane = pooling.features.channels == 1 && tuning::roi_cpu_one_plane() != 0;
    const auto max = one_plane ? PoolSmallRoiBy<MaxAxis, T, 1> : PoolSmallRoiBy<MaxAxis, T, kSmallRoiPlanes>;
    const auto mean = one_plane ? PoolSmallRoiBy<MeanAxis, T, 1> : PoolSmallRoiBy<MeanAxis, T, kSmallRoiPlanes>;
    (pooling.reduction == Reduction::kMax ? max : mean)(pooling, roi, index);
  });
}

}  // namespace aftermath::roi::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aftermath::roi {

HWY_EXPORT(FillTaps);
HWY_EXPORT(PoolSmallRoi);

void FillTaps(const Pooling& pooling, const Roi& roi, TapTable& table) {
  HWY_DYNAMIC_DISPATCH(FillTaps)(pooling, roi, table);
}

void PoolSmallRoi(const Pooling& pooling, const Roi& roi, int index) {
  HWY_DYNAMIC_DISPATCH(PoolSmallRoi)(pooling, roi, index);
}

}  // namespace aftermath::roi
#endif
