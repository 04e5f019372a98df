// Reading elements of any type, the same way on both devices.
#pragma once

#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

#include "kernels/core/portable.h"
#include "kernels/core/tensor.h"

namespace aftermath {

struct Fp16 {
  uint16_t bits;
};

struct Bf16 {
  uint16_t bits;
};

AFTERMATH_HD float Widen(float value) { return value; }
AFTERMATH_HD float Widen(Bf16 value) { return BitCast<float>(uint32_t{value.bits} << 16); }

AFTERMATH_HD float Widen(Fp16 value) {
#ifdef __CUDA_ARCH__
  return __half2float(__ushort_as_half(value.bits));
#else
  const uint32_t sign = (value.bits & 0x8000U) << 16;
  const uint32_t magnitude = value.bits & 0x7fffU;
  if (magnitude < 0x400U) return BitCast<float>(sign | BitCast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F));
  const uint32_t exponent_shift = magnitude >= 0x7c00U ? 255 - 31 : 127 - 15;
  return BitCast<float>(sign | ((magnitude << 13) + (exponent_shift << 23)));
#endif
}

// Rounds to the nearest T, halves to even.
template <class T>
AFTERMATH_HD T Narrow(float value) {
  if constexpr (std::is_same_v<T, float>) {
    return value;
  } else if constexpr (std::is_same_v<T, Bf16>) {
    const auto bits = BitCast<uint32_t>(value);
    return {static_cast<uint16_t>(IsNan(value) ? 0x7fffU : (bits + 0x7fffU + ((bits >> 16) & 1)) >> 16)};
  } else {
#ifdef __CUDA_ARCH__
    return {__half_as_ushort(__float2half_rn(value))};
#else
    if (IsNan(value)) return {0x7fff};
    const uint32_t sign = (BitCast<uint32_t>(value) >> 16) & 0x8000U;
    const uint32_t bits = BitCast<uint32_t>(value) & 0x7fffffffU;
    // Adding one half leaves a subnormal's multiple of 2^-24, already rounded, in the low bits.
    const uint32_t subnormal = BitCast<uint32_t>(BitCast<float>(bits) + 0.5F) - BitCast<uint32_t>(0.5F);
    const uint32_t normal = (bits - ((127U - 15U) << 23) + 0xfffU + ((bits >> 13) & 1)) >> 13;
    return {static_cast<uint16_t>(sign | (BitCast<float>(bits) < 0x1p-14F ? subnormal : Min(normal, 0x7c00U)))};
#endif
  }
}

// Calls `visit` with a value of the type that holds a float dtype. For the one big tensor of an operator.
template <class Visit>
decltype(auto) VisitFloatType(DType dtype, Visit&& visit) {
  if (dtype == DType::kFp32) return visit(float{});
  if (dtype == DType::kFp16) return visit(Fp16{});
  return visit(Bf16{});
}

// Likewise for an integer dtype; BOOL counts as UINT8.
template <class Visit>
decltype(auto) VisitIntegerType(DType dtype, Visit&& visit) {
  if (dtype == DType::kInt32) return visit(int32_t{});
  if (dtype == DType::kInt64) return visit(int64_t{});
  if (dtype == DType::kUint16) return visit(uint16_t{});
  return visit(uint8_t{});
}

// Elements whose type is known only at run time. For small inputs, which are not worth a template.
struct AnyArray {
  const void* data = nullptr;
  DType dtype = DType::kFp32;

  AFTERMATH_HD explicit operator bool() const { return data != nullptr; }

  template <class T>
  [[nodiscard]] AFTERMATH_HD const T* As() const {
    return static_cast<const T*>(data);
  }

  [[nodiscard]] AFTERMATH_HD float Float(int64_t position) const {
    if (dtype == DType::kFp32) return As<float>()[position];
    return dtype == DType::kFp16 ? Widen(As<Fp16>()[position]) : Widen(As<Bf16>()[position]);
  }

  [[nodiscard]] AFTERMATH_HD int64_t Integer(int64_t position) const {
    if (dtype == DType::kInt32) return As<int32_t>()[position];
    if (dtype == DType::kInt64) return As<int64_t>()[position];
    return dtype == DType::kUint16 ? As<uint16_t>()[position] : As<uint8_t>()[position];
  }
};

}  // namespace aftermath
