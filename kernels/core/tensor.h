// Element types, shapes, and views of tensors that someone else owns.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>

#include "kernels/core/portable.h"

namespace aftermath {

enum class Device : uint8_t { kCpu, kCuda };

enum class DType : uint8_t { kFp32, kFp16, kBf16, kUint8, kUint16, kInt32, kInt64, kBool, kInt8 };

AFTERMATH_HD constexpr bool IsFloat(DType dtype) { return dtype <= DType::kBf16; }
// INT8 does not count, since only quantised inputs take it.
AFTERMATH_HD constexpr bool IsInteger(DType dtype) { return !IsFloat(dtype) && dtype < DType::kBool; }
AFTERMATH_HD constexpr bool IsQuantised(DType dtype) { return dtype == DType::kUint8 || dtype == DType::kInt8; }

AFTERMATH_HD constexpr int SizeOf(DType dtype) {
  if (dtype == DType::kInt64) return 8;
  if (dtype == DType::kFp32 || dtype == DType::kInt32) return 4;
  return dtype == DType::kUint8 || dtype >= DType::kBool ? 1 : 2;
}

// "FP32", "UINT8" and so on.
std::string_view Name(DType dtype);

// Sizes stop growing here, far past any limit, so that sums of a few of them cannot overflow.
inline constexpr int64_t kSaturatedSize = int64_t{1} << 56;

// The product of non-negative factors, at most kSaturatedSize.
int64_t Product(std::span<const int64_t> factors);
inline int64_t Product(std::initializer_list<int64_t> factors) { return Product({factors.begin(), factors.size()}); }

class Shape {
 public:
  static constexpr int kMaxRank = 6;

  Shape() = default;
  Shape(std::initializer_list<int64_t> sizes) : Shape(std::span(sizes.begin(), sizes.size())) {}
  // Throws if there are more than kMaxRank sizes.
  explicit Shape(std::span<const int64_t> sizes);

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] std::span<const int64_t> sizes() const { return {sizes_.data(), static_cast<size_t>(rank_)}; }
  [[nodiscard]] int64_t elements() const { return Product(sizes()); }

  // A negative axis counts from the end.
  int64_t operator[](int axis) const { return sizes_.at(axis < 0 ? axis + rank_ : axis); }
  int64_t& operator[](int axis) { return sizes_.at(axis < 0 ? axis + rank_ : axis); }
  bool operator==(const Shape&) const = default;

  // The coordinates of the element at `position` in C order.
  [[nodiscard]] Shape Unravel(int64_t position) const;
  // "[1,80,8400]".
  [[nodiscard]] std::string ToString() const;

 private:
  std::array<int64_t, kMaxRank> sizes_{};
  int rank_ = 0;
};

// Elements in C order.
struct TensorView {
  DType dtype = DType::kFp32;
  Shape shape;
  // Null for an input whose bytes its owner will write into a Job's staging memory.
  const void* data = nullptr;
  // The memory that `data` points into.
  Device location = Device::kCpu;

  [[nodiscard]] size_t bytes() const { return Product({shape.elements(), SizeOf(dtype)}); }

  template <class T>
  [[nodiscard]] std::span<const T> As() const {
    return {static_cast<const T*>(data), bytes() / sizeof(T)};
  }
};

}  // namespace aftermath
