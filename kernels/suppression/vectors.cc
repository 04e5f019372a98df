#include "kernels/suppression/vectors.h"

#include <algorithm>
#include <bit>
#include <cfloat>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/suppression/vectors.cc"
#include <hwy/cache_control.h>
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
  constexpr size_t kLineBytes = 64;
  constexpr size_t kAheadBytes = 4096;
  const Floats d;
  const auto floors = hn::Set(d, floor);
  const int end = first + size;
  int found = 0;
  for (; end - first >= kGroup; first += kGroup) {
    // The hardware's own prefetching stops at the end of each page.
    for (size_t byte = 0; byte < kGroup * sizeof(T); byte += kLineBytes) {
      hwy::Prefetch(reinterpret_cast<const char*>(values + first) + kAheadBytes + byte);
    }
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

bool AreModest(std::span<const float> values) {
  constexpr float kModest = 1e37F;
  const Floats d;
  auto modest = hn::FirstN(d, hn::Lanes(d));
  for (; values.size() >= hn::Lanes(d); values = values.subspan(hn::Lanes(d))) {
    modest = hn::And(modest, hn::Lt(hn::Abs(hn::LoadU(d, values.data())), hn::Set(d, kModest)));
  }
  return hn::AllTrue(d, modest) && std::ranges::all_of(values, [](float value) { return fabsf(value) < kModest; });
}

// No branch could predict which tile suppresses a box, so a group of tiles is tested without one. The lanes need no
// division to see that an IoU is below the floor or well above it; Overlap() decides the rare rest.
bool AnyOverlapsAboveFloor(std::span<const BoxTile> tiles, const suppression::AxisBox& box,
                           const suppression::Metric& metric) {
  constexpr size_t kGroup = 6;
  const Floats d;
  const auto pixel = hn::Set(d, metric.pixel);
  const auto area = hn::Set(d, Area(box, metric.pixel));
  const auto floor = hn::Set(d, metric.floor);
  const auto well_above = hn::Set(d, metric.floor + 0x1p-20F);
  for (size_t first = 0; first < tiles.size(); first += kGroup) {
    const std::span<const BoxTile> group = tiles.subspan(first, std::min(kGroup, tiles.size() - first));
    auto any_possible = hn::FirstN(d, 0);
    auto any_sure = any_possible;
    for (const BoxTile& tile : group) {
      for (size_t i = 0; i < BoxTile::kSize; i += hn::Lanes(d)) {
        const auto width = hn::Sub(hn::Min(hn::Load(d, &tile.x2[i]), hn::Set(d, box.x2)),
                                   hn::Max(hn::Load(d, &tile.x1[i]), hn::Set(d, box.x1)));
        const auto height = hn::Sub(hn::Min(hn::Load(d, &tile.y2[i]), hn::Set(d, box.y2)),
                                    hn::Max(hn::Load(d, &tile.y1[i]), hn::Set(d, box.y1)));
        const auto intersection = hn::Mul(hn::Add(width, pixel), hn::Add(height, pixel));
        const auto combined = hn::Sub(hn::Add(hn::Load(d, &tile.area[i]), area), intersection);
        const auto meet = hn::And(hn::Ge(hn::Min(width, height), hn::Zero(d)), hn::Gt(intersection, hn::Zero(d)));
        const auto possible = hn::And(meet, hn::Ge(intersection, hn::Mul(floor, combined)));
        // Below FLT_MIN the product is too coarse to tell.
        const auto sure = hn::Gt(intersection, hn::MulAdd(well_above, combined, hn::Set(d, FLT_MIN)));
        any_possible = hn::Or(any_possible, possible);
        any_sure = hn::Or(any_sure, hn::And(possible, sure));
      }
    }
    if (!hn::AllFalse(d, any_sure)) return true;
    if (hn::AllFalse(d, any_possible)) continue;
    for (size_t i = 0; i < group.size() * BoxTile::kSize; ++i) {
      if (Overlap(group[i / BoxTile::kSize].Get(i % BoxTile::kSize), box, metric) > metric.floor) return true;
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
HWY_EXPORT(AreModest);
HWY_EXPORT(AnyOverlapsAboveFloor);

int suppression::FindNotBelow(AnyArray values, int first, int size, float floor, int* positions) {
  return HWY_DYNAMIC_DISPATCH(FindNotBelow)(values, first, size, floor, positions);
}

bool suppression::AreModest(std::span<const float> values) { return HWY_DYNAMIC_DISPATCH(AreModest)(values); }

bool suppression::AnyOverlapsAboveFloor(std::span<const BoxTile> tiles, const AxisBox& box, const Metric& metric) {
  return HWY_DYNAMIC_DISPATCH(AnyOverlapsAboveFloor)(tiles, box, metric);
}

}  // namespace aftermath
#endif
