// What code that both compilers build needs: host and device functions, and a few integer helpers.
#pragma once

#include <cstdint>
#include <cstring>

// A short kernel runs each instruction once, from a cold cache, and waits for memory after every long jump. So what it
// seldom needs is kept out of line, as AFTERMATH_HD_RARE.
#ifdef __CUDACC__
#define AFTERMATH_HD __host__ __device__ __forceinline__
#define AFTERMATH_HD_RARE __host__ __device__ __noinline__ inline
#else
#define AFTERMATH_HD inline __attribute__((always_inline))
#define AFTERMATH_HD_RARE inline
#endif

// Unrolls the next loop on the GPU.
#ifdef __CUDA_ARCH__
#define AFTERMATH_PRAGMA(text) _Pragma(#text)
#define AFTERMATH_UNROLL(times) AFTERMATH_PRAGMA(unroll times)
#else
#define AFTERMATH_UNROLL(times)
#endif

namespace aftermath {

// Call what a .cu file defines under `if constexpr (kCudaBuild)`, so that a build without nvcc links.
inline constexpr bool kCudaBuild = AFTERMATH_CUDA;

template <class To, class From>
AFTERMATH_HD To BitCast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof(To));
  return to;
}

template <class T, class U>
AFTERMATH_HD constexpr T CeilDiv(T value, U divisor) {
  return (value + static_cast<T>(divisor) - 1) / static_cast<T>(divisor);
}

template <class T, class U>
AFTERMATH_HD constexpr T RoundUp(T value, U multiple) {
  return CeilDiv(value, multiple) * static_cast<T>(multiple);
}

// Unlike fmin and fmax, these choose between -0 and +0 alike on both devices.
template <class T>
AFTERMATH_HD constexpr T Min(T a, T b) {
  return b < a ? b : a;
}

template <class T>
AFTERMATH_HD constexpr T Max(T a, T b) {
  return a < b ? b : a;
}

AFTERMATH_HD bool IsNan(float value) { return (BitCast<uint32_t>(value) & 0x7fffffffU) > 0x7f800000U; }
AFTERMATH_HD bool IsFinite(float value) { return (BitCast<uint32_t>(value) & 0x7fffffffU) < 0x7f800000U; }

// An integer that sorts as the float does, with -0 equal to +0.
AFTERMATH_HD uint32_t OrderedBits(float value) {
  const auto bits = BitCast<uint32_t>(value + 0.0F);
  return (bits & 0x80000000U) != 0 ? ~bits : bits | 0x80000000U;
}

AFTERMATH_HD float FromOrderedBits(uint32_t bits) {
  return BitCast<float>((bits & 0x80000000U) != 0 ? bits & 0x7fffffffU : ~bits);
}

}  // namespace aftermath
