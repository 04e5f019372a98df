#include "kernels/core/tensor.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "kernels/core/fail.h"

namespace aftermath {

std::string_view Name(DType dtype) {
  static constexpr std::array kNames = {"FP32", "FP16", "BF16", "UINT8", "UINT16", "INT32", "INT64", "BOOL", "INT8"};
  return kNames.at(static_cast<size_t>(dtype));
}

int64_t Product(std::span<const int64_t> factors) {
  int64_t product = 1;
  for (const int64_t factor : factors) {
    if (__builtin_mul_overflow(product, factor, &product) || product > kSaturatedSize) product = kSaturatedSize;
  }
  return product;
}

Shape::Shape(std::span<const int64_t> sizes) : rank_(static_cast<int>(sizes.size())) {
  if (sizes.size() > kMaxRank) throw Invalid("a shape has {} axes; expected at most {}", sizes.size(), kMaxRank);
  std::ranges::copy(sizes, sizes_.begin());
}

Shape Shape::Unravel(int64_t position) const {
  Shape coordinates = *this;
  for (int axis = rank_ - 1; axis >= 0; --axis) {
    coordinates[axis] = position % sizes_[axis];
    position /= sizes_[axis];
  }
  return coordinates;
}

std::string Shape::ToString() const { return fmt::format("[{}]", fmt::join(sizes(), ",")); }

}  // namespace aftermath
