#include "kernels/segmentation/label_maps/cpu/paint.h"
#include "kernels/segmentation/semantic_map/class_maps.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/segmentation/semantic_map/class_maps_simd.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/primitives/resampling-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aftermath::semantic_map::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::CappedTag<float, label_maps::kMostLanes> kFloats;

// Sums one vector of cells for as many classes as there are `sums`, and stores the first `classes` of them.
template <class... Sums>
HWY_INLINE void SumClasses(const ClassMaps& maps, const float* sigmoids, const float* weights, int classes, float* to,
                           Sums... sums) {
  static_assert(sizeof...(sums) == ClassMaps::kClassesAtOnce);
  const int64_t stride = label_maps::RowStride(maps.logits.width);
  for (int query = 0; query < maps.class_logits.queries; ++query, sigmoids += stride, weights += maps.weight_stride()) {
    const auto sigmoid = hn::Load(kFloats, sigmoids);
    const float* weight = weights;
    ((sums = hn::Add(sums, hn::Mul(hn::Set(kFloats, *weight++), sigmoid))), ...);
  }
  int stored = 0;
  ((stored < classes ? hn::Store(sums, kFloats, to + stored++ * stride) : void()), ...);
}

void SumRow(const ClassMaps& maps, int image, float* masks, float* sums, const CpuContext& context) {
  const int64_t stride = label_maps::RowStride(maps.logits.width);
  const auto zero = hn::Zero(kFloats);
  for (int x = 0; x < maps.logits.width; x += static_cast<int>(hn::Lanes(kFloats))) {
    context.Check();
    const auto is_cell = hn::FirstN(kFloats, maps.logits.width - x);
    for (int query = 0; query < maps.class_logits.queries; ++query) {
      float* cells = masks + query * stride + x;
      const auto logits = hn::IfThenElseZero(is_cell, hn::Load(kFloats, cells));
      hn::Store(hn::Div(hn::Set(kFloats, 1), aftermath::HWY_NAMESPACE::OneOverSigmoidLanes(kFloats, logits)), kFloats,
                cells);
    }
    for (int first = 0; first < maps.class_logits.classes; first += ClassMaps::kClassesAtOnce) {
      SumClasses(maps, masks + x, maps.WeightsOf(image) + first, maps.class_logits.classes - first,
                 sums + first * stride + x, zero, zero, zero, zero, zero, zero, zero, zero);
    }
  }
}

}  // namespace aftermath::semantic_map::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aftermath::semantic_map {

HWY_EXPORT(SumRow);

void SumRow(const ClassMaps& maps, int image, float* masks, float* sums, const CpuContext& context) {
  HWY_DYNAMIC_DISPATCH(SumRow)(maps, image, masks, sums, context);
}

}  // namespace aftermath::semantic_map
#endif
