// The thresholds that choose between variants of the RoI kernels. Each gain is the largest seen: the time without the
// variant over the time with it.
#pragma once

#include "kernels/core/tuning.h"

namespace aftermath::tuning {

// On the GPU. Gains are from an H100, over the benchmark's workloads and about 900 random shapes.

// The staged kernel needs this many bins for each pixel of an image: 2.7x, and 1.4x for roi_pool/faster-rcnn.
inline const Tunable roi_staged_bins_per_pixel("roi.staged_bins_per_pixel", 3);

// The kernel for small bins takes bins of up to this many reads in a request that fills at most half the GPU: 2.1x.
inline const Tunable roi_small_request_reads("roi.small_request_reads", 256);
// The same where a RoI has at most 4 channels or 16 bins: 1.7x.
inline const Tunable roi_few_values_reads("roi.few_values_reads", 128);
// The same for roi_pool of at most 8 channels, if its bins alone fill the GPU: 1.6x.
inline const Tunable roi_full_gpu_reads("roi.full_gpu_reads", 256);
// The same for many RoIs of at most 4 bins: 2.3x.
inline const Tunable roi_few_bins_reads("roi.few_bins_reads", 1024);
// Whether a thread of that kernel may take three planes: 2.5x.
inline const Tunable roi_shared_planes("roi.shared_planes", 1);
// Whether its patch for one plane may be two columns wide instead of four: 1.2x, for one channel at a ratio of 1.
inline const Tunable roi_narrow_patch("roi.narrow_patch", 1);

// Up to this many channels take the general kernel and not the separable one: 3.3x, for large bins of a photo.
inline const Tunable roi_general_channels("roi.general_channels", 4);
// Whether the general kernel has a form for three channels beside that for four: 1.25x.
inline const Tunable roi_three_channels("roi.three_channels", 1);
// Its lanes share a bin while each would still have more samples than this: 25x, for large bins.
inline const Tunable roi_samples_per_lane("roi.samples_per_lane", 64);

// A block of the separable kernel takes more channels while each multiprocessor keeps this many blocks: 2.4x.
inline const Tunable roi_blocks_before_grouping("roi.blocks_before_grouping", 24);
// RoIs are split by bin rows until each multiprocessor has this many blocks: 3.4x, for few channels.
inline const Tunable roi_blocks_by_rows("roi.blocks_by_rows", 16);
// Bins of more reads than this are split even if that leaves threads without a bin: 5.5x, for few large RoIs.
inline const Tunable roi_large_bin_reads("roi.large_bin_reads", 64);
// Tables get their own launch if each multiprocessor would repeat this many: 1.2x, and 1.09x for roi_align/box-head.
inline const Tunable roi_tables_before_preparing("roi.tables_before_preparing", 48);
// Lines gather their columns if that saves more than this many: 1.8x, for large RoIs at a fixed ratio.
inline const Tunable roi_gather_margin("roi.gather_margin", 4);

// Targets up to this wide take the kernel for a sampling ratio of 2: 2.6x, and 1.5x for mask_targets/compact.
inline const Tunable mask_ratio_2_width("mask.ratio_2_width", 256);

// rotated_ps_roi_align stages planes that have fewer than this many pixels for each RoI: 2.1x.
inline const Tunable rotated_staged_pixels("rotated.staged_pixels", 32);
// Whether it may stage them by bulk copies: 1.16x, and 1.1x for rotated_ps_roi_align/text.
inline const Tunable rotated_bulk_copy("rotated.bulk_copy", 1);
// The most lanes that share a bin that is read in place: 8.3x, for few large quads.
inline const Tunable rotated_lanes_per_bin("rotated.lanes_per_bin", 32);
// Bins are sorted into this many buckets by their number of samples: 1.3x.
inline const Tunable rotated_buckets("rotated.buckets", 8);

// On the CPU. Gains are from one core, over thousands of random shapes.

// Whether vectors of FP32 channels have a loop of their own: 1.2x, for channels-last maps that stay in the cache.
inline const Tunable roi_cpu_fp32_loop("roi.cpu_fp32_loop", 1);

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
