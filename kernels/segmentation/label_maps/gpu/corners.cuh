#pragma once

#include "kernels/segmentation/label_maps/contest.h"

namespace aftermath::label_maps {

struct Corners {
  float top_left;
  float top_right;
  float bottom_left;
  float bottom_right;
};

// Reads one quad in any channel. At the map's far edges a cell stands in for its missing neighbour.
template <class T>
class QuadReader {
 public:
  __device__ QuadReader(const SmallMaps& maps, int image, int y, int x)
      : first_(maps.values.As<T>() + maps.Position(image, 0, y * maps.width + x)),
        channel_stride_(maps.channel_stride()),
        right_(x + 1 < maps.width ? maps.cell_stride() : 0),
        down_(y + 1 < maps.height ? maps.width * maps.cell_stride() : 0) {}

  __device__ Corners operator()(int channel) const {
    const int start = channel * channel_stride_;
    return {Widen(first_[start]), Widen(first_[start + right_]), Widen(first_[start + down_]),
            Widen(first_[start + down_ + right_])};
  }

 private:
  const T* first_;
  int channel_stride_;
  int right_;
  int down_;
};

}  // namespace aftermath::label_maps
