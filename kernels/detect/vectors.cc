#include "kernels/detect/vectors.h"

#include <algorithm>
#include <array>
#include <numeric>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/detect/vectors.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/core/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aftermath::HWY_NAMESPACE {
namespace {

using detect::Anchor;
using detect::Head;
using Floats = hn::CappedTag<float, 16>;

// In both forms the last vector overlaps the one before it rather than run past the end.

template <class T>
int PossibleColumns(const Head& head, Anchor first, int count, int* indices) {
  const Floats d;
  const auto lanes = static_cast<int>(hn::Lanes(d));
  const auto floor = hn::Set(d, head.floor);
  const T* objectness = head.has_objectness() ? head.values.As<T>() + head.Position(first, -1) : nullptr;
  std::array<bool, detect::kAnchorsPerPass> possible{};
  for (int label = 0; label < head.classes; ++label) {
    const T* row = head.values.As<T>() + head.Position(first, label);
    for (int next = 0; next < count; next += lanes) {
      const int i = std::min(next, count - lanes);
      auto value = LoadFloats(d, row + i);
      if (objectness != nullptr) value = hn::Mul(value, LoadFloats(d, objectness + i));
      const auto below = hn::Lt(value, floor);
      if (hn::AllTrue(d, below)) continue;
      const uint64_t bits = BitsOf(d, below);
      for (int lane = 0; lane < lanes; ++lane) possible[i + lane] |= (bits >> lane & 1) == 0;
    }
  }
  int found = 0;
  for (int i = 0; i < count; ++i) {
    if (possible[i]) indices[found++] = first.index + i;
  }
  return found;
}

template <class T>
int PossibleRows(const Head& head, Anchor first, int count, int* indices) {
  const Floats d;
  const auto lanes = static_cast<int>(hn::Lanes(d));
  const auto floor = hn::Set(d, head.floor);
  const T* row = head.values.As<T>() + head.Position(first, 0);
  int found = 0;
  for (int i = 0; i < count; ++i, row += head.channels) {
    const auto objectness = hn::Set(d, head.has_objectness() ? Widen(row[-1]) : 1);
    auto below = hn::FirstN(d, lanes);
    for (int next = 0; next < head.classes; next += lanes) {
      const auto values = LoadFloats(d, row + std::min(next, head.classes - lanes));
      below = hn::And(below, hn::Lt(hn::Mul(values, objectness), floor));
    }
    if (!hn::AllTrue(d, below)) indices[found++] = first.index + i;
  }
  return found;
}

template <class T>
int Possible(const Head& head, Anchor first, int count, int* indices) {
  if ((head.channels_last ? head.classes : count) < static_cast<int>(hn::Lanes(Floats()))) {
    std::iota(indices, indices + count, first.index);
    return count;
  }
  return head.channels_last ? PossibleRows<T>(head, first, count, indices)
                            : PossibleColumns<T>(head, first, count, indices);
}

int FindPossibleAnchors(const Head& head, Anchor first, int count, int* indices) {
  if (head.values.dtype == DType::kFp32) return Possible<float>(head, first, count, indices);
  if (head.values.dtype == DType::kFp16) return Possible<Fp16>(head, first, count, indices);
  return Possible<Bf16>(head, first, count, indices);
}

}  // namespace
}  // namespace aftermath::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aftermath {

HWY_EXPORT(FindPossibleAnchors);

int detect::FindPossibleAnchors(const Head& head, Anchor first, int count, int* indices) {
  return HWY_DYNAMIC_DISPATCH(FindPossibleAnchors)(head, first, count, indices);
}

}  // namespace aftermath
#endif
