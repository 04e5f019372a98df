#include "kernels/detection/suppression/cpu/cells.h"

#include <algorithm>
#include <bit>
#include <tuple>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/detection/suppression/cpu/cells.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/primitives/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aftermath::detection::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using aftermath::HWY_NAMESPACE::BitsOf;

// Neither kind of cell ever reverses an order, so footprints that meet still do.
HWY_INLINE uint8_t PlaceCell(float at, float origin, float cells) {
  return static_cast<uint8_t>(static_cast<int>(Min(Max(0.0F, (at - origin) * cells), float{UINT8_MAX})));
}

HWY_INLINE uint8_t AreaCell(float area) {
  constexpr int kShift = 21;  // Four cells for each doubling.
  constexpr int kFirstCell = std::bit_cast<int>(0x1p-32F) >> kShift;
  return static_cast<uint8_t>(Min(Max((BitCast<int>(area) >> kShift) - kFirstCell, 0), UINT8_MAX));
}

// For upright boxes, the compiler makes vectors of the inner loop.
template <class Box>
void CutIntoCells(std::span<const Box> boxes, const CellScale scale, CellBlock* blocks) {
  for (size_t first = 0; first < boxes.size(); first += CellBlock::kSize) {
    CellBlock block{};
    for (size_t i = 0; i < std::min(CellBlock::kSize, boxes.size() - first); ++i) {
      const Footprint footprint = FootprintOf(boxes[first + i], scale.metric, scale.margins);
      block.low[0][i] = PlaceCell(footprint.x.low, scale.x_origin, scale.x_cells);
      block.high[0][i] = PlaceCell(footprint.x.high, scale.x_origin, scale.x_cells);
      block.low[1][i] = PlaceCell(footprint.y.low, scale.y_origin, scale.y_cells);
      block.high[1][i] = PlaceCell(footprint.y.high, scale.y_origin, scale.y_cells);
      block.low[2][i] = AreaCell(footprint.area.low);
      block.high[2][i] = AreaCell(footprint.area.high);
    }
    *blocks++ = block;
  }
}

void CutUpright(std::span<const AxisBox> boxes, const CellScale& scale, CellBlock* blocks) {
  CutIntoCells(boxes, scale, blocks);
}

void CutOriented(std::span<const OrientedBox> boxes, const CellScale& scale, CellBlock* blocks) {
  CutIntoCells(boxes, scale, blocks);
}

HWY_INLINE void Record(Matches& matches, size_t word, uint64_t bits) {
  matches.words[word] = bits;
  matches.filled |= uint64_t{bits != 0} << word;
}

// No branch could predict where the matches are, so there is none on them.
void FindMeeting(std::span<const CellBlock> others, const uint64_t* wanted, const CellBlock& own, size_t place,
                 Matches* HWY_RESTRICT matches) {
  const hn::CappedTag<uint8_t, CellBlock::kSize> d;
  matches->filled = 0;
  for (size_t word = 0; word < others.size(); ++word) {
    const CellBlock& other = others[word];
    uint64_t bits = 0;
    for (size_t i = 0; i < CellBlock::kSize; i += hn::Lanes(d)) {
      auto gaps = hn::Zero(d);
      for (int axis = 0; axis < CellBlock::kAxes; ++axis) {
        gaps = hn::Or3(gaps, hn::SaturatedSub(hn::Load(d, &other.low[axis][i]), hn::Set(d, own.high[axis][place])),
                       hn::SaturatedSub(hn::Set(d, own.low[axis][place]), hn::Load(d, &other.high[axis][i])));
      }
      bits |= BitsOf(d, hn::Eq(gaps, hn::Zero(d))) << i;
    }
    Record(*matches, word, bits & wanted[word]);
  }
}

template <bool kOverSmaller>
void KeepAbove(const AxisBox suppressor, std::span<const AxisBox> boxes, const Metric metric, Matches& matches) {
  const hn::CappedTag<float, CellBlock::kSize> d;
  std::array<float, CellBlock::kSize> overlaps{};
  matches.filled = 0;
  for (size_t word = 0; word * CellBlock::kSize < boxes.size(); ++word) {
    const auto block = boxes.subspan(word * CellBlock::kSize);
    // The compiler makes vectors of this loop too.
    for (size_t i = 0; i < std::min(CellBlock::kSize, block.size()); ++i)
      overlaps[i] = Overlap<kOverSmaller>(suppressor, block[i], metric);
    uint64_t bits = 0;
    for (size_t i = 0; i < CellBlock::kSize; i += hn::Lanes(d)) {
      bits |= BitsOf(d, hn::Gt(hn::LoadU(d, &overlaps[i]), hn::Set(d, metric.lowest_threshold))) << i;
    }
    Record(matches, word, bits & matches.words[word]);
  }
}

void KeepOverlapping(const AxisBox suppressor, std::span<const AxisBox> boxes, const Metric metric, Matches& matches) {
  (metric.over_smaller ? KeepAbove<true> : KeepAbove<false>)(suppressor, boxes, metric, matches);
}

}  // namespace
}  // namespace aftermath::detection::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aftermath::detection {

HWY_EXPORT(CutUpright);
HWY_EXPORT(CutOriented);
HWY_EXPORT(FindMeeting);
HWY_EXPORT(KeepOverlapping);

CellScale::CellScale(const AxisBox& bounds, const Metric& overlap, bool oriented)
    : metric(overlap), margins(FootprintMargins::Of(overlap, oriented)) {
  // An infinite origin or count would make NaNs, which have no order.
  const auto fit = [](float low, float high) {
    const float cells = (UINT8_MAX + 1) / (high - low);
    return IsFinite(cells) && cells > 0 ? std::pair(low, cells) : std::pair(0.0F, 1.0F);
  };
  std::tie(x_origin, x_cells) = fit(bounds.x1, bounds.x2);
  std::tie(y_origin, y_cells) = fit(bounds.y1, bounds.y2);
}

void TakeFootprints(std::span<const AxisBox> boxes, const CellScale& scale, std::vector<CellBlock>& blocks) {
  blocks.resize(CeilDiv(boxes.size(), CellBlock::kSize));
  HWY_DYNAMIC_DISPATCH(CutUpright)(boxes, scale, blocks.data());
}

void TakeFootprints(std::span<const OrientedBox> boxes, const CellScale& scale, std::vector<CellBlock>& blocks) {
  blocks.resize(CeilDiv(boxes.size(), CellBlock::kSize));
  HWY_DYNAMIC_DISPATCH(CutOriented)(boxes, scale, blocks.data());
}

MeetingFinder* ChooseMeetingFinder() {
  Matches none;
  HWY_DYNAMIC_DISPATCH(FindMeeting)({}, nullptr, {}, 0, &none);  // Highway chooses only when something is called.
  return HWY_DYNAMIC_DISPATCH(FindMeeting);
}

void KeepOverlapping(const AxisBox& suppressor, std::span<const AxisBox> boxes, const Metric& metric,
                     Matches& matches) {
  HWY_DYNAMIC_DISPATCH(KeepOverlapping)(suppressor, boxes, metric, matches);
}

}  // namespace aftermath::detection
#endif
