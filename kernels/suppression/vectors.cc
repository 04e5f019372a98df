#include "kernels/suppression/vectors.h"

#include <bit>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/suppression/vectors.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/core/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aftermath::HWY_NAMESPACE {
namespace {

using suppression::BoxTile;
using Floats = hn::CappedTag<float, BoxTile::kSize>;

template <class T>
int FindNotBelowIn(const T* values, int first, int size, float floor, int* positions) {
  constexpr int kGroup = 64;
  const Floats d;
  const auto floors = hn::Set(d, floor);
  const int end = first + size;
  int found = 0;
  for (; end - first >= kGroup; first += kGroup) {
    uint64_t below = 0;
    for (size_t i = 0; i < kGroup; i += hn::Lanes(d)) {
      below |= BitsOf(d, hn::Lt(LoadFloats(d, values + first + i), floors)) << i;
    }
    for (uint64_t bits = ~below; bits != 0; bits &= bits - 1) positions[found++] = first + std::countr_zero(bits);
  }
  for (; first < end; ++first) {
    if (!(Widen(values[first]) < floor)) positions[found++] = first;
  }
  return found;
}

int FindNotBelow(AnyArray values, int first, int size, float floor, int* positions) {
  if (values.dtype == DType::kFp32) return FindNotBelowIn(values.As<float>(), first, size, floor, positions);
  if (values.dtype == DType::kFp16) return FindNotBelowIn(values.As<Fp16>(), first, size, floor, positions);
  return FindNotBelowIn(values.As<Bf16>(), first, size, floor, positions);
}

// The lanes apply the test with which Iou() spares itself a division; Overlap() then decides on the few that pass.
bool AnyOverlapsAboveFloor(std::span<const BoxTile> tiles, const suppression::AxisBox& box,
                           const suppression::Metric& metric) {
  const Floats d;
  const auto pixel = hn::Set(d, metric.pixel);
  const auto area = hn::Set(d, Area(box, metric.pixel));
  const auto product = [&](auto width, auto height)
                           HWY_ATTR { return hn::Mul(hn::Add(width, pixel), hn::Add(height, pixel)); };
  for (const BoxTile& tile : tiles) {
    for (size_t i = 0; i < BoxTile::kSize; i += hn::Lanes(d)) {
      const auto x1 = hn::Load(d, &tile.x1[i]);
      const auto y1 = hn::Load(d, &tile.y1[i]);
      const auto x2 = hn::Load(d, &tile.x2[i]);
      const auto y2 = hn::Load(d, &tile.y2[i]);
      const auto width = hn::Sub(hn::Min(x2, hn::Set(d, box.x2)), hn::Max(x1, hn::Set(d, box.x1)));
      const auto height = hn::Sub(hn::Min(y2, hn::Set(d, box.y2)), hn::Max(y1, hn::Set(d, box.y1)));
      const auto intersection = product(width, height);
      const auto combined = hn::Sub(hn::Add(product(hn::Sub(x2, x1), hn::Sub(y2, y1)), area), intersection);
      const auto possible = hn::And(hn::Ge(hn::Min(width, height), hn::Zero(d)),
                                    hn::Ge(intersection, hn::Mul(hn::Set(d, metric.floor), combined)));
      for (uint64_t bits = BitsOf(d, possible); bits != 0; bits &= bits - 1) {
        if (Overlap(tile.Get(i + std::countr_zero(bits)), box, metric) > metric.floor) return true;
      }
    }
  }
  return false;
}

}  // namespace
}  // namespace aftermath::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aftermath {

HWY_EXPORT(FindNotBelow);
HWY_EXPORT(AnyOverlapsAboveFloor);

int suppression::FindNotBelow(AnyArray values, int first, int size, float floor, int* positions) {
  return HWY_DYNAMIC_DISPATCH(FindNotBelow)(values, first, size, floor, positions);
}

bool suppression::AnyOverlapsAboveFloor(std::span<const BoxTile> tiles, const AxisBox& box, const Metric& metric) {
  return HWY_DYNAMIC_DISPATCH(AnyOverlapsAboveFloor)(tiles, box, metric);
}

}  // namespace aftermath
#endif
