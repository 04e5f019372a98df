#include "kernels/detection/suppression/scene/scene.h"

namespace aftermath::detection {

Scene CarveScene(Carver& carver, int size, const SceneRules& rules, Device device) {
  const int64_t box_bytes = rules.oriented ? sizeof(OrientedBox) : sizeof(AxisBox);
  const int64_t padded = RoundUp(int64_t{size}, kFanout);
  Scene scene{};
  scene.size = size;
  scene.rules = rules;
  scene.margins = FootprintMargins::Of(rules.metric, rules.oriented);
  scene.ranked_boxes = carver.Take<std::byte>(size * box_bytes);
  scene.groups = carver.Take<uint32_t>(size);
  scene.keepers = carver.Take<int>(size);
  scene.slots = carver.Take<int>(size);
  scene.keys = carver.Take<SlotKey>(size);
  scene.placed_boxes = carver.Take<std::byte>(padded * box_bytes);
  scene.ranks = carver.Take<int>(padded);
  scene.group_slots = carver.Take<SlotRange>(size);
  scene.claims = carver.Take<int>(padded);
  scene.totals = carver.Take<SceneTotals>(1);

  SpatialIndex& index = scene.index;
  for (int64_t entries = size; index.levels < 2 || entries > 1; entries = CeilDiv(entries, kFanout)) {
    index.entries[index.levels] = static_cast<int>(entries);
    index.nodes[index.levels++] = carver.Take<IndexNode>(CeilDiv(entries, kFanout));
  }
  if constexpr (kCudaBuild) {
    if (device == Device::kCuda && size > 0) scene.sort_bytes = SceneSortBytes(size);
  }
  scene.sort_space = carver.Take<std::byte>(static_cast<int64_t>(scene.sort_bytes));
  return scene;
}

}  // namespace aftermath::detection
