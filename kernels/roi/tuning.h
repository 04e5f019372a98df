// The thresholds that choose between variants of the RoI kernels.
#pragma once

#include "kernels/core/tuning.h"

namespace aftermath::tuning {

inline const Tunable roi_staged_bins_per_pixel("roi.staged_bins_per_pixel", 3);
inline const Tunable roi_small_request_reads("roi.small_request_reads", 256);
inline const Tunable roi_few_values_reads("roi.few_values_reads", 128);
inline const Tunable roi_full_gpu_reads("roi.full_gpu_reads", 256);
inline const Tunable roi_few_bins_reads("roi.few_bins_reads", 1024);
inline const Tunable roi_shared_planes("roi.shared_planes", 1);
inline const Tunable roi_narrow_patch("roi.narrow_patch", 1);
inline const Tunable roi_wide_bin_pixels("roi.wide_bin_pixels", 8);
inline const Tunable roi_general_channels("roi.general_channels", 4);
inline const Tunable roi_three_channels("roi.three_channels", 1);
inline const Tunable roi_samples_per_lane("roi.samples_per_lane", 64);
inline const Tunable roi_blocks_before_grouping("roi.blocks_before_grouping", 24);
inline const Tunable roi_blocks_by_rows("roi.blocks_by_rows", 16);
inline const Tunable roi_large_bin_reads("roi.large_bin_reads", 64);
inline const Tunable roi_tables_before_preparing("roi.tables_before_preparing", 48);
inline const Tunable roi_gather_margin("roi.gather_margin", 4);
inline const Tunable mask_ratio_2_width("mask.ratio_2_width", 256);
inline const Tunable rotated_staged_pixels("rotated.staged_pixels", 32);
inline const Tunable rotated_lanes_per_bin("rotated.lanes_per_bin", 32);
inline const Tunable rotated_buckets("rotated.buckets", 8);
inline const Tunable rotated_bulk_copy("rotated.bulk_copy", 1);

// On the CPU. Gains are from one core of an AMD EPYC, over about 3,000 random shapes.

// Up to this many samples, a RoI of roi_pool is pooled without a table: 2.1x, for 6,000 RoIs of 5 channels.
inline const Tunable roi_cpu_small_max_samples("roi.cpu_small_max_samples", 192);
// The same with at most three channels, which no tile would serve: 2.5x over the bound above.
inline const Tunable roi_cpu_small_photo_samples("roi.cpu_small_photo_samples", 1024);
// The same for roi_align at a fixed ratio with at most four bins: 3.8x, for 3 channels.
inline const Tunable roi_cpu_small_mean_samples("roi.cpu_small_mean_samples", 192);
// Whether such a RoI of one channel has a loop of its own: 2.2x.
inline const Tunable roi_cpu_one_plane("roi.cpu_one_plane", 1);

// Many RoIs on a map of up to this many pixels all take the whole map as their window: 1.7x.
inline const Tunable roi_cpu_whole_map_pixels("roi.cpu_whole_map_pixels", 4096);
// RoIs that cover less than one in this many of their batch's pixels get a tile each: 5.7x, for 10 small RoIs.
inline const Tunable roi_cpu_sparse_batch("roi.cpu_sparse_batch", 5);
// A tile is made if it copies at most this many pixels for each tap that it serves: 11x, for 256 channels.
inline const Tunable roi_cpu_tile_pixels_per_tap("roi.cpu_tile_pixels_per_tap", 4);
// Whether tall bins of few channels are pooled in place even so: 4.9x, for 3 channels.
inline const Tunable roi_cpu_tall_bins("roi.cpu_tall_bins", 1);
// In place, whole rows are read by vectors unless taps are more than this many pixels apart: 7.8x.
inline const Tunable roi_cpu_row_pixels_per_tap("roi.cpu_row_pixels_per_tap", 12);
// rotated_ps_roi_align makes a tile if that copies at most this many pixels for each bin and channel: 6x.
inline const Tunable rotated_cpu_tile_pixels("rotated.cpu_tile_pixels", 64);

}  // namespace aftermath::tuning
