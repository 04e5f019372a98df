// The thresholds that choose between variants of the panoptic kernels. Each gain is the largest on an H100 among the
// benchmark's workloads: the time without the variant over the time with it.
#pragma once

#include "kernels/core/tuning.h"

namespace aftermath::tuning {

// A batch of up to this many spans for each multiprocessor counts each span with a whole block: 4.6x, for tiny noise.
inline const Tunable merge_spread_blocks("merge.spread_blocks", 4);

// Up to this many regions of an image are ranked by counting, with no sort: 1.4x, and 1.26x for Cityscapes.
inline const Tunable merge_few_regions("merge.few_regions", 256);

// A list of peaks longer than this many chunks is first shortened by a block for each chunk. Only noise under a window
// of at most 5 has so many, as in panoptic_deeplab/noisy-window-3, which takes 1.5 times as long without (H200).
inline const Tunable deeplab_chunks_per_block("deeplab.chunks_per_block", 3);

// Up to this many centres are all tried, which gains 1.2x. More are searched by their rows, which gains 2.1x for 5,000.
inline const Tunable deeplab_few_centers("deeplab.few_centers", 256);

// With more centres, a tile's votes are taken in up to this many clusters: 1.8x for 5,000.
inline const Tunable deeplab_clusters("deeplab.clusters", 6);

// The most warps that share the slots of 32 quads, eight slots to a warp. Few of a model's queries stay.
inline const Tunable label_maps_class_warps("label_maps.class_warps", 20);
inline const Tunable label_maps_query_warps("label_maps.query_warps", 6);
// Samples in a round of painting if no quad is decided, which then takes a few milliseconds.
inline const Tunable label_maps_samples_per_round("label_maps.samples_per_round", int64_t{1} << 32);

}  // namespace aftermath::tuning
