// The thresholds that choose between variants of the segmentation kernels.
#pragma once

#include "kernels/core/tuning.h"

namespace aftermath::tuning {

inline const Tunable merge_spread_blocks("merge.spread_blocks", 4);
inline const Tunable merge_few_regions("merge.few_regions", 256);
inline const Tunable deeplab_shared_candidates("deeplab.shared_candidates", 16);
inline const Tunable deeplab_chunks_per_block("deeplab.chunks_per_block", 3);
inline const Tunable deeplab_few_keys("deeplab.few_keys", 256);
inline const Tunable deeplab_few_centers("deeplab.few_centers", 256);
inline const Tunable deeplab_clusters("deeplab.clusters", 6);

// The most warps that share the slots of 32 quads, eight slots to a warp. Few of a model's queries stay.
inline const Tunable label_maps_class_warps("label_maps.class_warps", 32);
inline const Tunable label_maps_query_warps("label_maps.query_warps", 8);
// Samples in a round of painting if no quad is decided, which then takes a few milliseconds.
inline const Tunable label_maps_samples_per_round("label_maps.samples_per_round", int64_t{1} << 32);

}  // namespace aftermath::tuning
