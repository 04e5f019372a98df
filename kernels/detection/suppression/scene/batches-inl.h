// Splits a large scene into batches that fit a CPU's cache, for the methods that take boxes in the order of their
// scores. Taken in that order over the whole scene, each box would wait for memory several times.
// Included once for each target, after hwy/highway.h.
#if defined(AFTERMATH_SCENE_BATCHES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef AFTERMATH_SCENE_BATCHES_INL_H
#undef AFTERMATH_SCENE_BATCHES_INL_H
#else
#define AFTERMATH_SCENE_BATCHES_INL_H
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/detection/suppression/scene/neighborhood-inl.h"
#include "kernels/primitives/checkpoints.h"

HWY_BEFORE_NAMESPACE();
namespace aftermath::detection::HWY_NAMESPACE {

// A smaller scene fits the outer cache as it is, and would only pay for the searches.
inline bool IsWorthBatching(SlotRange slots) { return slots.end - slots.begin > 256 * tuning::cpu_scene_batch(); }

// Calls take(batch) with lists of slots, until it has had each of `slots` once. Where two boxes are near each other and
// needs(slot, other) holds, `other` is in the same batch as `slot` or in an earlier one.
template <class Needs, class Take>
void ForEachBatch(const Scene& scene, SlotRange slots, const CpuContext& context, const Needs& needs,
                  const Take& take) {
  const int first_leaf = slots.begin / kFanout;
  std::vector<uint32_t> listed(CeilDiv(slots.end, kFanout) - first_leaf);  // A bit for each slot.
  std::vector<int> batch;
  const auto is_listed = [&](int slot) { return (listed[slot / kFanout - first_leaf] >> slot % kFanout & 1) != 0; };
  const auto list = [&](int slot) {
    listed[slot / kFanout - first_leaf] |= 1U << slot % kFanout;
    batch.push_back(slot);
  };
  Checkpoints checkpoints(context);
  Neighborhood neighborhood;
  const auto list_needs = [&](int slot) {
    checkpoints.Spend(1);
    if (neighborhood.Covers(slot)) {
      return neighborhood.VisitNear(slot, [&](int other) {
        if (!is_listed(other) && needs(slot, other)) list(other);
        return true;
      });
    }
    scene.VisitNear<VectorSearch>(slot, [&](int leaf, uint32_t lanes) {
      checkpoints.Spend(1);
      for (lanes &= ~listed[leaf - first_leaf]; lanes != 0; lanes &= lanes - 1) {
        if (const int other = leaf * kFanout + LowestBit(lanes); needs(slot, other)) list(other);
      }
      return true;
    });
  };

  size_t searched = 0;
  for (int seed = slots.begin; seed < slots.end; ++seed) {
    if (seed % kFanout == 0) neighborhood.Gather(scene, seed / kFanout);
    if (!is_listed(seed)) list(seed);
    while (searched < batch.size()) list_needs(batch[searched++]);
    if (std::ssize(batch) > tuning::cpu_scene_batch() || seed + 1 == slots.end) {
      take(std::span(batch));
      batch.clear();
      searched = 0;
    }
  }
}

}  // namespace aftermath::detection::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
