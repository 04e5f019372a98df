// The thresholds that choose between the variants of detection's kernels. None changes an answer.
#pragma once

#include "kernels/core/tuning.h"

namespace aftermath::detection::tuning {

inline const Tunable wide_head_loads("detection_wide_head_loads", 1);
inline const Tunable spread_small_scans("detection_spread_small_scans", 1);
inline const Tunable small_image_candidates("detection_small_image_candidates", 512);
inline const Tunable blocks_per_image("detection_blocks_per_image", 32);
inline const Tunable fused_write_images("detection_fused_write_images", 160);
inline const Tunable lazy_sort_candidates("detection_lazy_sort_candidates", 32768);
inline const Tunable images_with_long_lists("detection_images_with_long_lists", 4);
inline const Tunable tiles_without_helpers("detection_tiles_without_helpers", 5);
inline const Tunable largest_bucket("detection_largest_bucket", 96);
inline const Tunable keys_without_pivot("detection_keys_without_pivot", 8192);
inline const Tunable smallest_chunk("detection_smallest_chunk", 128);
inline const Tunable division_free_tests("detection_division_free_tests", 1);
inline const Tunable whole_chunks("detection_whole_chunks", 1);
inline const Tunable prefetched_prototype_bytes("detection_prefetched_prototype_bytes", 16 << 20);
inline const Tunable stored_flips("detection_stored_flips", 24);

// On the CPU. A measurement is how much longer a row of aftermath-bench takes without the variant, on one AVX-512 core.

// 1 appends a class's passing scores in one vector loop. Without: nms/lvis 1.8 times, nms/all-pass 3.8.
inline const Tunable cpu_row_appends("detection_cpu_row_appends", 1);
// With one candidate for this many boxes, reading all the boxes in order checks them sooner than looking each one up.
// Without: nms/evaluate-b32 1.5 times, nms/all-pass 3.0.
inline const Tunable cpu_boxes_per_lookup("detection_cpu_boxes_per_lookup", 16);
// Where the broad phase leaves this many of a block's 64 boxes, vectors test the whole block. No row gains, but it
// bounds the worst case: 12,000 boxes that the broad phase cannot tell apart take 4.5 times as long without.
inline const Tunable cpu_matches_for_whole_blocks("detection_cpu_matches_for_whole_blocks", 6);
// Only this many keys are sorted at first, which is enough for 300 detections of a real model. Sorting all:
// nms/lvis 1.7 times, nms/all-pass 3.9.
inline const Tunable cpu_first_sorted("detection_cpu_first_sorted", 3072);
// 1 prefetches a chunk's boxes in a batch of images. Without: nms/evaluate-b32 1.4 times.
inline const Tunable cpu_prefetch_boxes("detection_cpu_prefetch_boxes", 1);
// 1 gives FP32 corners a copy of the loop that loads boxes. Without: nms/crowd and nms/real-uncapped 1.04 times.
inline const Tunable cpu_plain_box_loop("detection_cpu_plain_box_loop", 1);

}  // namespace aftermath::detection::tuning
