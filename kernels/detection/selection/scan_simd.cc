#include "kernels/detection/selection/scan_simd.h"

#include <algorithm>
#include <bit>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/detection/selection/scan_simd.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/primitives/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aftermath::detection::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using aftermath::HWY_NAMESPACE::BitsOf;
using aftermath::HWY_NAMESPACE::kCacheLineBytes;
using aftermath::HWY_NAMESPACE::LoadFloats;
using aftermath::HWY_NAMESPACE::PrefetchAhead;

using Floats = hn::CappedTag<float, 16>;

constexpr int kGroup = 64;
static_assert(std::tuple_size_v<Positions> == kGroup * kGroup, "a word has a bit for each group");

template <class T>
using BitsOfType = hwy::UnsignedFromSize<sizeof(T)>;

// As unsigned integers, positive floats keep their order, and NaNs and negative ones come after all of them.
template <class T>
HWY_INLINE bool AllBitsBelow(const T* group, BitsOfType<T> limit) {
  constexpr size_t kLine = kCacheLineBytes / sizeof(T);
  for (size_t i = 0; i < kGroup; i += kLine) PrefetchAhead(group + i);
  const hn::CappedTag<BitsOfType<T>, kGroup> d;
  const auto* bits = reinterpret_cast<const BitsOfType<T>*>(group);
  auto largest = hn::LoadU(d, bits);
  for (size_t i = hn::Lanes(d); i < kGroup; i += hn::Lanes(d)) largest = hn::Max(largest, hn::LoadU(d, bits + i));
  return hn::AllTrue(d, hn::Lt(largest, hn::Set(d, limit)));
}

template <class T>
HWY_INLINE uint64_t BitsOutside(const T* group, float lowest, float end) {
  const Floats d;
  uint64_t inside = 0;
  for (size_t i = 0; i < kGroup; i += hn::Lanes(d)) {
    inside |= BitsOf(d, hn::Lt(LoadFloats(d, group + i), hn::Set(d, end))) << i;
  }
  for (size_t i = 0; i < kGroup && lowest != -INFINITY; i += hn::Lanes(d)) {
    inside &= ~(BitsOf(d, hn::Lt(LoadFloats(d, group + i), hn::Set(d, lowest))) << i);
  }
  return ~inside;
}

// May write junk after the end that it returns, but no further than a full group would.
HWY_INLINE int* ListGroup(uint64_t bits, int first, int* positions) {
  const hn::RebindToSigned<Floats> d;
  for (size_t i = 0; i < kGroup; i += hn::Lanes(d), bits >>= hn::Lanes(d)) {
    const uint64_t own = bits & ((uint64_t{1} << hn::Lanes(d)) - 1);
    const auto found = hn::LoadMaskBits(d, reinterpret_cast<const uint8_t*>(&own));
    hn::StoreU(hn::Compress(hn::Add(hn::Iota(d, 0), hn::Set(d, first + static_cast<int>(i))), found), d, positions);
    positions += std::popcount(own);
  }
  return positions;
}

// One pass rules out most groups, and another lists the rest. Neither branches on a value: nothing predicts where a
// head's candidates lie.
template <class T>
int* FindOutsideIn(const T* values, int first, int size, float lowest, float end, int* positions) {
  const int groups = size / kGroup;
  const auto limit = BitCast<BitsOfType<T>>(Narrow<T>(end > 0 ? end : 0));
  uint64_t occupied = 0;
  for (int group = 0; group < groups; ++group) {
    occupied |= uint64_t{!AllBitsBelow(values + first + group * kGroup, limit)} << group;
  }
  // All the loads come first, so that none waits to learn where an earlier group's list ends.
  std::array<uint64_t, kGroup> found;
  size_t count = 0;
  for (uint64_t rest = occupied; rest != 0; rest &= rest - 1) {
    found[count++] = BitsOutside(values + first + std::countr_zero(rest) * kGroup, lowest, end);
  }
  for (size_t i = 0; i < count; ++i, occupied &= occupied - 1) {
    positions = ListGroup(found[i], first + std::countr_zero(occupied) * kGroup, positions);
  }
  for (int position = first + groups * kGroup; position < first + size; ++position) {
    const float value = Widen(values[position]);
    if (value < lowest || !(value < end)) *positions++ = position;
  }
  return positions;
}

int* FindOutside(AnyArray values, int first, int size, float lowest, float end, int* positions) {
  return VisitFloatType(values.dtype,
                        [&]<class T>(T) { return FindOutsideIn(values.As<T>(), first, size, lowest, end, positions); });
}

template <class T>
bool AreFarFromOverflowIn(std::span<const T> values) {
  constexpr float kLargest = 1e37F;
  const Floats d;
  auto small = hn::FirstN(d, hn::Lanes(d));
  for (; values.size() >= hn::Lanes(d); values = values.subspan(hn::Lanes(d))) {
    PrefetchAhead(values.data());
    small = hn::And(small, hn::Lt(hn::Abs(LoadFloats(d, values.data())), hn::Set(d, kLargest)));
  }
  return hn::AllTrue(d, small) && std::ranges::all_of(values, [](T value) { return fabsf(Widen(value)) < kLargest; });
}

bool AreFarFromOverflow(AnyArray values, int first, int size) {
  return VisitFloatType(values.dtype,
                        [&]<class T>(T) { return AreFarFromOverflowIn(std::span(values.As<T>() + first, size)); });
}

}  // namespace
}  // namespace aftermath::detection::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aftermath::detection {

HWY_EXPORT(FindOutside);
HWY_EXPORT(AreFarFromOverflow);

std::span<const int> FindOutside(AnyArray values, int first, int size, float lowest, float end, Positions& storage) {
  return {storage.data(), HWY_DYNAMIC_DISPATCH(FindOutside)(values, first, size, lowest, end, storage.data())};
}

bool AreFarFromOverflow(AnyArray values, int first, int size) {
  return HWY_DYNAMIC_DISPATCH(AreFarFromOverflow)(values, first, size);
}

}  // namespace aftermath::detection
#endif
