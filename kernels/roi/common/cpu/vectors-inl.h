// Vectors of floats, to and from any element type. Highway includes this once for each instruction set.
#if defined(AFTERMATH_ROI_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef AFTERMATH_ROI_VECTORS_INL_H
#undef AFTERMATH_ROI_VECTORS_INL_H
#else
#define AFTERMATH_ROI_VECTORS_INL_H
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include "kernels/primitives/lanes-inl.h"
#include "kernels/roi/common/cpu/loops.h"

HWY_BEFORE_NAMESPACE();
namespace aftermath::roi::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, kTileChannels>;
using Words = hn::RebindToSigned<Floats>;
using Halves = hn::Rebind<uint16_t, Floats>;
using Vector = hn::Vec<Floats>;

HWY_INLINE int LaneCount() { return static_cast<int>(hn::Lanes(Floats())); }

HWY_INLINE Vector LoadFloats(const AnyArray& array, int64_t position) {
  using aftermath::HWY_NAMESPACE::LoadFloats;
  if (array.dtype == DType::kFp32) return LoadFloats(Floats(), array.As<float>() + position);
  if (array.dtype == DType::kFp16) return LoadFloats(Floats(), array.As<Fp16>() + position);
  if (array.dtype == DType::kBf16) return LoadFloats(Floats(), array.As<Bf16>() + position);
  const auto bytes = hn::LoadU(hn::Rebind<uint8_t, Floats>(), array.As<uint8_t>() + position);
  return hn::ConvertTo(Floats(), hn::PromoteTo(Words(), bytes));
}

// Narrow of element.h, on vectors. Highway's own conversions lose infinities or truncate on some targets.
HWY_INLINE hn::Vec<Halves> ToHalves(Vector values, DType dtype) {
  const Floats floats;
  const Words words;
  const auto bits = hn::BitCast(words, hn::Abs(values));
  const auto sign = hn::And(hn::ShiftRight<16>(hn::BitCast(words, values)), hn::Set(words, 0x8000));
  const auto one = hn::Set(words, 1);
  auto narrowed =
      hn::ShiftRight<16>(hn::Add(hn::Add(bits, hn::Set(words, 0x7fff)), hn::And(hn::ShiftRight<16>(bits), one)));
  if (dtype == DType::kFp16) {
    const auto half = hn::Set(floats, 0.5F);
    const auto subnormal = hn::Sub(hn::BitCast(words, hn::Add(hn::Abs(values), half)), hn::BitCast(words, half));
    const auto rounded = hn::Add(bits, hn::And(hn::ShiftRight<13>(bits), one));
    const auto normal = hn::ShiftRight<13>(hn::Add(rounded, hn::Set(words, 0xfff - ((127 - 15) << 23))));
    narrowed = hn::IfThenElse(hn::Lt(bits, hn::BitCast(words, hn::Set(floats, 0x1p-14F))), subnormal,
                              hn::Min(normal, hn::Set(words, 0x7c00)));
  }
  const auto is_nan = hn::Gt(bits, hn::Set(words, 0x7f800000));
  return hn::DemoteTo(Halves(), hn::IfThenElse(is_nan, hn::Set(words, 0x7fff), hn::Or(narrowed, sign)));
}

HWY_INLINE void StoreFloats(Vector values, const Destination& to, int64_t offset) {
  if (to.dtype == DType::kFp32) return hn::StoreU(values, Floats(), static_cast<float*>(to.values) + to.start + offset);
  hn::StoreU(ToHalves(values, to.dtype), Halves(), static_cast<uint16_t*>(to.values) + to.start + offset);
}

// Axis::Reduce, on vectors. Highway's Max treats NaN differently on each target.
template <class Axis, class V>
HWY_INLINE V Reduce(V so_far, V values, float weight) {
  if constexpr (Axis::kWeighted) return hn::MulAdd(values, hn::Set(hn::DFromV<V>(), weight), so_far);
  return hn::IfThenElse(hn::Gt(values, so_far), values, so_far);
}

HWY_INLINE void Prefetch(const AnyArray& values, int64_t first, int count) {
  const int size = SizeOf(values.dtype);
  const char* bytes = values.As<char>() + first * size;
  for (int byte = 0; byte < count * size; byte += aftermath::HWY_NAMESPACE::kCacheLineBytes)
    hwy::Prefetch(bytes + byte);
  hwy::Prefetch(bytes + (count - 1) * size);
}

// Transposes the square whose rows `load(i)` gives, and hands its columns to `store(j, column)`. Each pass moves one
// bit of an element's index from its column to its row.
template <class Load, class Store>
HWY_INLINE void Transpose(const Load& load, const Store& store) {
  const Floats floats;
  const int lanes = LaneCount();
  HWY_ALIGN float square[2][kTileChannels * kTileChannels];
  int side = 0;
  for (int i = 0; i < lanes; ++i) hn::Store(load(i), floats, square[0] + i * lanes);
#if HWY_TARGET != HWY_SCALAR
  HWY_UNROLL(4)
  for (int width = 1; width < lanes; width *= 2, side ^= 1) {
    HWY_UNROLL(8)
    for (int i = 0; i < lanes / 2; ++i) {
      const Vector low = hn::Load(floats, square[side] + 2 * i * lanes);
      const Vector high = hn::Load(floats, square[side] + (2 * i + 1) * lanes);
      hn::Store(hn::ConcatEven(floats, high, low), floats, square[side ^ 1] + i * lanes);
      hn::Store(hn::ConcatOdd(floats, high, low), floats, square[side ^ 1] + (i + lanes / 2) * lanes);
    }
  }
#endif
  for (int j = 0; j < lanes; ++j) store(j, hn::Load(floats, square[side] + j * lanes));
}

}  // namespace aftermath::roi::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
