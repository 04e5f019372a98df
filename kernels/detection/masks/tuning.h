// The thresholds that choose between the variants of the mask kernels. None changes an answer.
#pragma once

#include "kernels/core/tuning.h"

namespace aftermath::detection::tuning {

// The GPU's strips, in columns. A block's threads share a strip's sums and sigmoids, so those want narrow ones.
// On an H200, masks/sam-automatic takes 1.1 times as long with 256, and masks/rf-detr-50 1.1 times with 64.
inline const Tunable strip_columns("masks.strip_columns", 128);
inline const Tunable prototype_strip_columns("masks.prototype_strip_columns", 64);
inline const Tunable rescored_strip_columns("masks.rescored_strip_columns", 64);

// Prototypes of up to this many bytes are fetched into the cache while suppression runs.
inline const Tunable prefetched_prototype_bytes("masks.prefetched_prototype_bytes", 16 << 20);

// A column with more flips than this, or than fit, is traced a second time to write them.
inline const Tunable stored_flips("masks.stored_flips", 48);

// A request of more samples than this runs on the GPU in several rounds.
inline const Tunable mask_samples_per_round("masks.samples_per_round", int64_t{1} << 32);

// A first guess at the room for runs: up to a thousand columns of several runs for each mask.
inline const Tunable runs_per_mask("masks.runs_per_mask", 8192);

// Where one cell in this many changes sign, the CPU samples whole vectors of columns, and not only at the changes.
inline const Tunable cpu_cells_per_change("masks.cpu_cells_per_change", 8);

// The CPU follows each ring, instead of doubling stretches of it as the GPU does.
inline const Tunable cpu_walks_rings("masks.cpu_walks_rings", 1);

}  // namespace aftermath::detection::tuning
