// Suppression of a request's candidates through a spatial index: that of whole scenes, and Soft-NMS.
//
// A request is refused for its work only if both ways would pass the limit: meeting every earlier box, and meeting
// those that are near. So each device may try them in the order that suits it.
#pragma once

#include "kernels/detection/suppression/gpu/scratch.h"
#include "kernels/detection/suppression/soft/soft_scene.h"

namespace aftermath::detection {

inline constexpr int kSoftBlockCandidates = 4 * kChunk;  // The most in an image that EnqueueSoftBlocks takes.

inline SceneRules SceneRulesOf(const Rules& rules, bool oriented) {
  return {rules.metric, rules.max_tests, oriented, rules.suppressed_still_suppress};
}

// The arrays beside the scene exist only for Soft-NMS.
inline SoftScene CarveIndexed(Carver& carver, int candidates, int images, const SceneRules& rules, const Decay& decay,
                              Device device) {
  const Scene scene = CarveScene(carver, candidates, rules, device);
  if (decay) return {carver, scene, images, decay};
  SoftScene plain{};
  plain.scene = scene;
  return plain;
}

// On the GPU, the scene's ranks are the records of a full sort.
struct GpuIndexed {
  SoftScene soft;
  int* kept_before;  // For each rank, and for the end. Not for Soft-NMS.
  std::byte* scan_space;
  size_t scan_bytes;
};

size_t ScanBytes(int records);
// If the scene is too dense, this asks for Capacity::kSortedCandidates again.
void EnqueueSceneSuppression(const Task& task, const GpuScratch& scratch, const GpuIndexed& indexed,
                             const CudaContext& context, int round);
void EnqueueSoftScene(const Task& task, const GpuScratch& scratch, const SoftScene& soft, const CudaContext& context,
                      int round);
// Soft-NMS without a sort. An image that has too many candidates for it asks for one.
void EnqueueSoftBlocks(const Task& task, const GpuScratch& scratch, const Decay& decay, const CudaContext& context);

}  // namespace aftermath::detection
