// The thresholds that choose between the variants of detection's kernels. None changes an answer.
#pragma once

#include "kernels/core/tuning.h"

namespace aftermath::detection::tuning {

// On the GPU. A measurement is how much longer a row of aftermath-bench takes without the variant, on an H100.

// 1 reads a channels-first head 16 bytes at a time, where its anchors allow. Without: detect/b32-fp16 1.16 times.
inline const Tunable wide_head_loads("detection_wide_head_loads", 1);
// 1 spreads the scan of few scores over many multiprocessors. Without: nms/real-faces 1.37 times.
inline const Tunable spread_small_scans("detection_spread_small_scans", 1);
// An image with at most this many candidates takes small_image.cuh. Without: nms/serve-b1 1.5 times.
inline const Tunable small_image_candidates("detection_small_image_candidates", 512);
// The most blocks that share an image's comparisons. With one: nms/evaluate-b1 2.5 times, nms/real-uncapped 4.5.
inline const Tunable blocks_per_image("detection_blocks_per_image", 32);
// Up to this many images are suppressed and written by one kernel. With two: nms/serve-b1 1.36 times.
inline const Tunable fused_write_images("detection_fused_write_images", 160);
// The most candidates that an image consumes before CUB's device-wide sort takes over. Always taking that: nms/serve-b1
// 7.1 times, nms/evaluate-b32 6.0.
inline const Tunable lazy_sort_candidates("detection_lazy_sort_candidates", 32768);
// In a batch of at most this many images, the lazy sort may keep all that it consumes. Without: nms/9000-all-kept 2.3
// times.
inline const Tunable images_with_long_lists("detection_images_with_long_lists", 4);
// Ranking within a bucket is quadratic, so past this many keys in one, CUB's block merge sort takes over. Always
// falling back to that: nms/evaluate-b1 1.6 times.
inline const Tunable largest_bucket("detection_largest_bucket", 96);
// Up to this many keys go into buckets without a sampled pivot. With 4,096: nms/evaluate-b1 1.05 times.
inline const Tunable keys_without_pivot("detection_keys_without_pivot", 8192);
// The least size of the shorter chunks that finish an image. With only whole ones: nms/real-evaluate 1.08 times.
inline const Tunable smallest_chunk("detection_smallest_chunk", 128);
// 1 leaves a selection's partial last chunk to the next selection. Without: nms/real-uncapped 1.08 times.
inline const Tunable whole_chunks("detection_whole_chunks", 1);
// An image with at most this many candidates has its Soft-NMS done by one block, which needs no sort. Not yet measured.
inline const Tunable soft_block_candidates("detection_soft_block_candidates", 4096);

// On the CPU. A measurement is how much longer a row of aftermath-bench takes without the variant, on one AVX-512 core.

// 1 appends a class's passing scores in one vector loop. Without: nms/lvis 1.8 times, nms/all-pass 3.8.
inline const Tunable cpu_row_appends("detection_cpu_row_appends", 1);
// With one candidate for this many boxes, reading all the boxes in order checks them sooner than looking each one up.
// Without: nms/evaluate-b32 1.5 times, nms/all-pass 3.0.
inline const Tunable cpu_boxes_per_lookup("detection_cpu_boxes_per_lookup", 16);
// Where the broad phase leaves this many of a block's 64 boxes, vectors test the whole block. No row gains, but it
// bounds the worst case: 12,000 boxes that the broad phase cannot tell apart take 4.5 times as long without.
inline const Tunable cpu_matches_for_whole_blocks("detection_cpu_matches_for_whole_blocks", 6);
// Uncapped suppression starts over with a spatial index once it has counted this many tests for each candidate. Never
// doing so below the limit: 40,000 scattered boxes 4.4 times, on one AVX2 core like the next three.
inline const Tunable cpu_tests_before_index("detection_cpu_tests_before_index", 1024);
// It does so only if at most this many of a sample's 2,016 pairs touch. Always: nms/20000-uncapped 1.2 times.
inline const Tunable cpu_touching_samples("detection_cpu_touching_samples", 16);
// The boxes near a leaf of the index are listed once for all of its own, if they are at most this many. Without:
// scene/100k 1.5 times.
inline const Tunable cpu_largest_neighborhood("detection_cpu_largest_neighborhood", 512);
// Soft-NMS and box fusion take a large scene in batches of about this many boxes that lie together. Without: a million
// scattered boxes 3.4 and 2.4 times, on one AVX-512 core.
inline const Tunable cpu_scene_batch("detection_cpu_scene_batch", 256);
// Soft-NMS lowers a whole leaf's scores with vectors where this many of its 32 boxes are near. Without:
// soft/gaussian-1k 1.5 times.
inline const Tunable cpu_soft_lanes_for_whole_leaves("detection_cpu_soft_lanes_for_whole_leaves", 4);
// Only this many keys are sorted at first, which is enough for 300 detections of a real model. Sorting all:
// nms/lvis 1.7 times, nms/all-pass 3.9.
inline const Tunable cpu_first_sorted("detection_cpu_first_sorted", 3072);
// 1 prefetches a chunk's boxes in a batch of images. Without: nms/evaluate-b32 1.4 times.
inline const Tunable cpu_prefetch_boxes("detection_cpu_prefetch_boxes", 1);
// 1 gives FP32 corners a copy of the loop that loads boxes. Without: nms/crowd and nms/real-uncapped 1.04 times.
inline const Tunable cpu_plain_box_loop("detection_cpu_plain_box_loop", 1);

}  // namespace aftermath::detection::tuning
