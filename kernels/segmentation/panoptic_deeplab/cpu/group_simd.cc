#include "kernels/segmentation/panoptic_deeplab/cpu/group_simd.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/segmentation/panoptic_deeplab/cpu/group_simd.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/primitives/argmax-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aftermath::panoptic_deeplab::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;
using aftermath::HWY_NAMESPACE::LoadFloats;
using aftermath::HWY_NAMESPACE::SeeInLanes;

using Floats = hn::CappedTag<float, 16>;
using Ints = hn::RebindToSigned<Floats>;

void UpdateNearest(Point center, int32_t instance, Votes& votes) {
  const Floats d;
  const Ints di;
  for (size_t i = 0; i < votes.count; i += hn::Lanes(d)) {
    const auto dy = hn::Sub(hn::LoadU(d, &votes.y[i]), hn::Set(d, center.y));
    const auto dx = hn::Sub(hn::LoadU(d, &votes.x[i]), hn::Set(d, center.x));
    const auto distance = hn::Add(hn::Mul(dy, dy), hn::Mul(dx, dx));
    const auto best = hn::LoadU(d, &votes.distance[i]);
    const auto nearer = hn::RebindMask(di, hn::Lt(distance, best));
    hn::StoreU(hn::Min(distance, best), d, &votes.distance[i]);
    hn::StoreU(hn::IfThenElse(nearer, hn::Set(di, instance), hn::LoadU(di, &votes.instance[i])), di,
               &votes.instance[i]);
  }
}

template <class T>
bool FindLargestOf(const T* values, const Planes& planes, uint32_t count, float* largest, int32_t* channels) {
  const Floats d;
  const Ints di;
  const size_t lanes = hn::Lanes(d);
  std::fill_n(largest, kBatchPixels, -INFINITY);
  std::fill_n(channels, kBatchPixels, 0);

  std::array<T, kBatchPixels> packed{};
  for (uint32_t channel = 0; channel < planes.channels; ++channel) {
    const T* plane = values + size_t{channel} * planes.channel_stride;
    if (planes.pixel_stride != 1 || count % lanes != 0) {
      for (size_t i = 0; i < count; ++i) packed[i] = plane[i * planes.pixel_stride];
      plane = packed.data();
    }
    for (size_t i = 0; i < count; i += lanes) {
      auto best = hn::LoadU(d, largest + i);
      auto best_channels = hn::LoadU(di, channels + i);
      SeeInLanes(d, LoadFloats(d, plane + i), hn::Set(di, static_cast<int32_t>(channel)), best, best_channels);
      hn::StoreU(best, d, largest + i);
      hn::StoreU(best_channels, di, channels + i);
    }
  }
  auto nans = hn::FirstN(d, 0);
  for (size_t i = 0; i < count; i += lanes) nans = hn::Or(nans, hn::IsNaN(hn::LoadU(d, largest + i)));
  return hn::AllFalse(d, nans);
}

bool FindLargest(const Planes& planes, int64_t start, uint32_t count, float* largest, int32_t* channels) {
  return VisitFloatType(planes.values.dtype, [&]<class T>(T) {
    return FindLargestOf(planes.values.As<T>() + start, planes, count, largest, channels);
  });
}

}  // namespace aftermath::panoptic_deeplab::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aftermath::panoptic_deeplab {

HWY_EXPORT(UpdateNearest);
HWY_EXPORT(FindLargest);

void UpdateNearest(Point center, int32_t instance, Votes& votes) {
  HWY_DYNAMIC_DISPATCH(UpdateNearest)(center, instance, votes);
}

bool FindLargest(const Planes& planes, int64_t start, uint32_t count, float* largest, int32_t* channels) {
  return HWY_DYNAMIC_DISPATCH(FindLargest)(planes, start, count, largest, channels);
}

}  // namespace aftermath::panoptic_deeplab
#endif
