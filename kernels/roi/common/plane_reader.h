// Reads single pixels of a few consecutive channels, on either device.
#pragma once

#include "kernels/roi/common/features.h"

namespace aftermath::roi {

// `pointer + count`. On the GPU it must point to global memory, and takes one instruction; left to itself the compiler
// keeps 64-bit offsets, and spends four or more.
template <class T>
AFTERMATH_HD T* Advance(T* pointer, int count) {
#ifdef __CUDA_ARCH__
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(pointer) : "r"(count), "n"(static_cast<int>(sizeof(T))));
  __builtin_assume(__isGlobal(pointer));
  return pointer;
#else
  return pointer + count;
#endif
}

// Reads kPlanes channels from `channel` on. Past the map's last channel it reads that one again, which spares a branch.
template <class T, int kPlanes>
class PlaneReader {
 public:
  AFTERMATH_HD PlaneReader(const Features& map, int image, int channel)
      : map_(map),
        first_(map.values.As<T>() + map.Start(image, channel)),
        planes_(Min(map.channels - channel, kPlanes)) {}

  // How many of the channels exist.
  [[nodiscard]] AFTERMATH_HD int planes() const { return planes_; }

  AFTERMATH_HD float operator()(int plane, int y, int x) const {
    const int plane_offset = kPlanes == 1 ? 0 : Min(plane, planes_ - 1) * map_.channel_stride();
    return Widen(*Advance(first_, plane_offset + (y * map_.width + x) * map_.pixel_stride()));
  }

 private:
  const Features& map_;
  const T* first_;
  int planes_;
};

}  // namespace aftermath::roi
