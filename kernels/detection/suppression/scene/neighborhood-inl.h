// Searches that the boxes of one leaf share. Included once for each target, after hwy/highway.h.
#if defined(AFTERMATH_SCENE_NEIGHBORHOOD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef AFTERMATH_SCENE_NEIGHBORHOOD_INL_H
#undef AFTERMATH_SCENE_NEIGHBORHOOD_INL_H
#else
#define AFTERMATH_SCENE_NEIGHBORHOOD_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <bit>

#include "kernels/detection/suppression/scene/scene.h"
#include "kernels/detection/suppression/scene/search-inl.h"
#include "kernels/detection/tuning.h"

HWY_BEFORE_NAMESPACE();
namespace aftermath::detection::HWY_NAMESPACE {

// The boxes that are near any of one leaf's. Where they are few, looking through them all is several times quicker than
// a search from the root for each of the leaf's boxes.
class Neighborhood {
 public:
  [[nodiscard]] bool Covers(int slot) const { return slot / kFanout == leaf_; }

  [[gnu::flatten]] void Gather(const Scene& scene, int leaf) {
    leaf_ = -1;
    count_ = 0;
    const SlotRange group = scene.group_slots[leaf * kFanout];
    if (group.end < (leaf + 1) * kFanout) return;
    bool fits = Add(scene.index.nodes[0][leaf], leaf, ~0U);
    scene.index.Walk<VectorSearch>(scene.index.Entry(1, leaf), group, 0, [&](int other, uint32_t lanes) {
      return fits = fits && (other == leaf || Add(scene.index.nodes[0][other], other, lanes));
    });
    if (fits) leaf_ = leaf;
  }

  // Calls visit(other) for the slots that are near a covered one, until that returns false.
  template <class Visit>
  void VisitNear(int slot, const Visit& visit) const {
    const int own = slot % kFanout;
    const Footprint footprint{{low[0][own], high[0][own]}, {low[1][own], high[1][own]}, {low[2][own], high[2][own]}};
    uint64_t others = ~(uint64_t{1} << own);
    for (int first = 0; first < count_; first += 2 * kFanout, others = ~uint64_t{0}) {
      uint64_t near =
          uint64_t{Meeting(*this, first + kFanout, footprint)} << kFanout | Meeting(*this, first, footprint);
      near &= others & ~uint64_t{0} >> std::max(first + 2 * kFanout - count_, 0);
      for (; near != 0; near &= near - 1) {
        if (!visit(slots_[first + LowestBit(near)])) return;
      }
    }
  }

  static constexpr int kCapacity = 1024;
  static constexpr int kPadded = kCapacity + kFanout / 2;  // Rows 4 KiB apart would compete for the same cache lines.

  // Footprints, laid out as in an IndexNode. The leaf's own come first.
  alignas(64) float low[IndexNode::kAxes][kPadded] = {};
  alignas(64) float high[IndexNode::kAxes][kPadded] = {};

 private:
  bool Add(const IndexNode& node, int leaf, uint32_t lanes) {
    if (count_ + std::popcount(lanes) > most_) return false;
    const NodeFloats d;
    const hn::RebindToSigned<NodeFloats> di;
    for (int i = 0; i < kFanout; i += static_cast<int>(hn::Lanes(d))) {
      const auto taken = MaskOf(d, lanes, i);
      for (int axis = 0; axis < IndexNode::kAxes; ++axis) {
        hn::StoreU(hn::Compress(hn::LoadU(d, &node.low[axis][i]), taken), d, &low[axis][count_]);
        hn::StoreU(hn::Compress(hn::LoadU(d, &node.high[axis][i]), taken), d, &high[axis][count_]);
      }
      hn::StoreU(hn::Compress(hn::Iota(di, leaf * kFanout + i), hn::RebindMask(di, taken)), di, &slots_[count_]);
      count_ += static_cast<int>(hn::CountTrue(d, taken));
    }
    return true;
  }

  const int64_t most_ = std::min<int64_t>(tuning::cpu_largest_neighborhood(), kCapacity - kFanout);
  int leaf_ = -1;
  int count_ = 0;
  std::array<int, kPadded> slots_;
};

}  // namespace aftermath::detection::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
