// The shape of a batch of label maps, and reading labels of any integer type.
#pragma once

#include <cstdint>

#include "kernels/core/element.h"

namespace aftermath::panoptic {

// A batch of maps. It has at most 2^30 pixels, so that positions and slots fit 32 bits.
struct Maps {
  uint32_t images;
  uint32_t height;
  uint32_t width;

  [[nodiscard]] AFTERMATH_HD uint32_t image_pixels() const { return height * width; }
  [[nodiscard]] AFTERMATH_HD uint32_t pixels() const { return images * image_pixels(); }
};

// Narrows any integer to 32 bits. One that is negative or does not fit stays too large for a class or an instance id.
template <class T>
AFTERMATH_HD uint32_t Saturated(T value) {
  if constexpr (sizeof(T) > sizeof(uint32_t)) return static_cast<uint32_t>(Min<uint64_t>(value, UINT32_MAX));
  return static_cast<uint32_t>(value);
}

// Calls `visit` with a pointer to the elements of an integer map.
template <class Visit>
AFTERMATH_HD void VisitLabels(const AnyArray& map, const Visit& visit) {
  if (map.dtype == DType::kInt32) return visit(map.As<int32_t>());
  if (map.dtype == DType::kInt64) return visit(map.As<int64_t>());
  return map.dtype == DType::kUint16 ? visit(map.As<uint16_t>()) : visit(map.As<uint8_t>());
}

}  // namespace aftermath::panoptic
