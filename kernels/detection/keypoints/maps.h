// A batch of heatmaps, one for each keypoint of each person. One of SimCC's vectors is a map of a single row.
#pragma once

#include <cstdint>

#include "kernels/core/element.h"
#include "kernels/primitives/argmax.h"

namespace aftermath::keypoints {

// Of an array whose cells lie `stride` elements apart.
struct Map {
  AnyArray values;
  int64_t start;
  int stride;
  int height;
  int width;

  [[nodiscard]] AFTERMATH_HD int cells() const { return height * width; }
  [[nodiscard]] AFTERMATH_HD int64_t Position(int cell) const { return start + int64_t{cell} * stride; }
  [[nodiscard]] AFTERMATH_HD float At(int y, int x) const { return values.Float(Position(y * width + x)); }

  // Of the cells from `first` on, `step` apart.
  template <class T>
  [[nodiscard]] AFTERMATH_HD ArgMax Peak(int first, int step) const {
    ArgMax peak;
    AFTERMATH_UNROLL(4)
    for (int cell = first; cell < cells(); cell += step) peak.See(Widen(values.As<T>()[Position(cell)]), cell);
    return peak;
  }
};

struct Maps {
  AnyArray values;
  int keypoints;  // Of each person.
  int height;
  int width;
  bool channels_last;

  AFTERMATH_HD explicit operator bool() const { return static_cast<bool>(values); }

  // `keypoint` counts over all the people.
  [[nodiscard]] AFTERMATH_HD Map Of(int keypoint) const {
    const int64_t cells = int64_t{height} * width;
    if (!channels_last) return {values, keypoint * cells, 1, height, width};
    const int channel = keypoint % keypoints;
    return {values, (keypoint - channel) * cells + channel, keypoints, height, width};
  }
};

// On the CPU: the peaks of `count` maps of one person, from `first` on.
void FindPeaks(const Maps& maps, int first, int count, ArgMax* peaks);

}  // namespace aftermath::keypoints
