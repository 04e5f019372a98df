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

}  // namespace aftermath::tuning
