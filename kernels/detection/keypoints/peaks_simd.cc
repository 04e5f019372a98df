// Each map's largest cell, in one pass over the maps.
#include "kernels/detection/keypoints/maps.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/detection/keypoints/peaks_simd.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/primitives/argmax-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aftermath::keypoints::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;
namespace lanes = aftermath::HWY_NAMESPACE;

// Narrow enough for a body's 17 keypoints to fill it when the channels come last.
constexpr int kMostLanes = 16;
constexpr hn::CappedTag<float, kMostLanes> kFloats;

// Keeping indices costs more than reading the cells, so they are kept only for blocks of this many vectors.
constexpr int kVectorsPerBlock = 8;

// The largest in each lane, or a NaN if it has one.
template <class T>
HWY_INLINE auto LargestOfBlock(const T* cells) {
  auto largest = hn::Set(kFloats, -INFINITY);
  auto nans = hn::Zero(kFloats);
  for (int i = 0; i < kVectorsPerBlock; ++i, cells += hn::Lanes(kFloats)) {
    if (i * hn::Lanes(kFloats) * sizeof(T) % lanes::kCacheLineBytes == 0) lanes::PrefetchAhead(cells);
    const auto values = lanes::LoadFloats(kFloats, cells);
    largest = hn::Max(largest, values);
    nans = hn::Or(nans, hn::VecFromMask(kFloats, hn::IsNaN(values)));
  }
  return hn::Or(largest, nans);
}

template <class T>
ArgMax PeakOfAdjacentCells(const Map& map) {
  const T* cells = map.values.As<T>() + map.start;
  const auto width = static_cast<int>(hn::Lanes(kFloats));
  const int block = Min(kVectorsPerBlock * width, map.cells());
  int start = 0;
  if (block < map.cells()) {
    // The last block overlaps the one before it.
    const auto start_of = [&](int lane) { return Min(lane / width * block, map.cells() - block); };
    const ArgMax best = lanes::ArgMaxOfRow(kFloats, CeilDiv(map.cells(), block) * width,
                                           [&](int lane) HWY_ATTR { return LargestOfBlock(cells + start_of(lane)); });
    if (best.saw_nan) return best;
    start = start_of(best.index);
  }
  ArgMax peak = lanes::ArgMaxOfRow(kFloats, block,
                                   [&](int cell) HWY_ATTR { return lanes::LoadFloats(kFloats, cells + start + cell); });
  peak.index += start;
  return peak;
}

// Of `first` and the channels after it, one in each lane.
template <class T>
void PeaksOfChannels(const Map& first, ArgMax* peaks) {
  const hn::RebindToSigned<decltype(kFloats)> ints;
  auto largest = hn::Set(kFloats, -INFINITY);
  auto indices = hn::Zero(ints);
  for (int cell = 0; cell < first.cells(); ++cell) {
    const auto values = lanes::LoadFloats(kFloats, first.values.As<T>() + first.Position(cell));
    lanes::SeeInLanes(kFloats, values, hn::Set(ints, cell), largest, indices);
  }
  float values[kMostLanes];
  int32_t cells[kMostLanes];
  hn::StoreU(largest, kFloats, values);
  hn::StoreU(indices, ints, cells);
  for (size_t lane = 0; lane < hn::Lanes(kFloats); ++lane)
    peaks[lane] = {values[lane], cells[lane], IsNan(values[lane])};
}

void FindPeaks(const Maps& maps, int first, int count, ArgMax* peaks) {
  const auto width = static_cast<int>(hn::Lanes(kFloats));
  VisitFloatType(maps.values.dtype, [&]<class T>(T) HWY_ATTR {
    if (maps.channels_last && count >= width) {
      for (int next = 0; next < count; next += width) {
        const int start = Min(next, count - width);  // The last vector overlaps the one before it.
        PeaksOfChannels<T>(maps.Of(first + start), peaks + start);
      }
      return;
    }
    for (int i = 0; i < count; ++i) {
      const Map map = maps.Of(first + i);
      peaks[i] = map.stride == 1 && map.cells() >= width ? PeakOfAdjacentCells<T>(map) : map.Peak<T>(0, 1);
    }
  });
}

}  // namespace aftermath::keypoints::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aftermath::keypoints {

HWY_EXPORT(FindPeaks);

void FindPeaks(const Maps& maps, int first, int count, ArgMax* peaks) {
  HWY_DYNAMIC_DISPATCH(FindPeaks)(maps, first, count, peaks);
}

}  // namespace aftermath::keypoints
#endif
