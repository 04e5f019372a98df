#pragma once

#include <cstdint>

#include "kernels/core/portable.h"

namespace aftermath::panoptic {

// A bounding box whose near edges are inverted, so that it is empty when zero and every field grows by maximum.
struct alignas(16) BoundingBox {
  uint32_t inverted_x1;
  uint32_t inverted_y1;
  uint32_t x2;
  uint32_t y2;

  template <class Access>
  AFTERMATH_HD void Include(const BoundingBox& other) {
    Access::StoreMax(inverted_x1, other.inverted_x1);
    Access::StoreMax(inverted_y1, other.inverted_y1);
    Access::StoreMax(x2, other.x2);
    Access::StoreMax(y2, other.y2);
  }
};

}  // namespace aftermath::panoptic
