// Reads a row of the small maps, of any type and in either order of the axes.
#include <algorithm>
#include <cstring>

#include "kernels/segmentation/label_maps/cpu/paint.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/segmentation/label_maps/cpu/rows_simd.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/primitives/resampling-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aftermath::label_maps::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;
namespace lanes = aftermath::HWY_NAMESPACE;

// Returns whether a cell is NaN. `to` may be `from`.
template <class T>
HWY_INLINE bool SaturateCells(const T* from, int count, float* to) {
  const hn::CappedTag<float, kMostLanes> d;
  const auto step = static_cast<int>(hn::Lanes(d));
  if (count < step) {
    bool saw_nan = false;
    for (int x = 0; x < count; ++x) {
      const float cell = Widen(from[x]);
      saw_nan |= IsNan(cell);
      to[x] = Saturate(cell);
    }
    return saw_nan;
  }
  auto nans = hn::MaskFalse(d);
  for (int next = 0; next < count; next += step) {
    const int x = std::min(next, count - step);  // The last vector overlaps the one before it.
    lanes::Prefetch(from + x, count * sizeof(T));
    const auto cells = lanes::LoadFloats(d, from + x);
    nans = hn::Or(nans, hn::IsNaN(cells));
    hn::StoreU(lanes::SaturateLanes(d, cells), d, to + x);
  }
  return !hn::AllFalse(d, nans);
}

template <class T>
void CopyRowOf(const SmallMaps& maps, int image, int y, const Contender* contenders, int slots, float* row,
               Report& report) {
  const T* values = maps.values.As<T>();
  const int64_t stride = RowStride(maps.width);
  const int cell_stride = maps.cell_stride();
  for (int slot = 0; slot < slots; ++slot, row += stride) {
    const int64_t start = maps.Position(image, contenders != nullptr ? contenders[slot].channel : slot, y * maps.width);
    const T* cells = values + start;
    if (cell_stride > 1) {
      for (int x = 0; x < maps.width; ++x) row[x] = Widen(cells[int64_t{x} * cell_stride]);
    }
    if (!(cell_stride > 1 ? SaturateCells(row, maps.width, row) : SaturateCells(cells, maps.width, row))) continue;
    for (int64_t x = 0; x < maps.width; ++x) {
      if (IsNan(Widen(cells[x * cell_stride]))) report.Fail(FaultKind::kNanCell, start + x * cell_stride);
    }
    std::fill_n(row, maps.width, 0.0F);
  }
}

void CopyRow(const SmallMaps& maps, int image, int y, const Contender* contenders, int slots, float* row,
             Report& report) {
  VisitFloatType(maps.values.dtype, [&]<class T>(T) { CopyRowOf<T>(maps, image, y, contenders, slots, row, report); });
}

}  // namespace aftermath::label_maps::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aftermath::label_maps {

HWY_EXPORT(CopyRow);

void CopyRow(const SmallMaps& maps, int image, int y, const Contender* contenders, int slots, float* row,
             Report& report) {
  HWY_DYNAMIC_DISPATCH(CopyRow)(maps, image, y, contenders, slots, row, report);
}

}  // namespace aftermath::label_maps
#endif
