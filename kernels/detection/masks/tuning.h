// The thresholds that choose between the variants of the mask kernels. None changes an answer.
#pragma once

#include "kernels/core/tuning.h"

namespace aftermath::detection::tuning {

// The GPU's strips, in columns. A block's threads share a strip's sums and sigmoids, so those want narrow ones.
inline const Tunable strip_columns("masks.strip_columns", 256);
inline const Tunable prototype_strip_columns("masks.prototype_strip_columns", 64);
inline const Tunable rescored_strip_columns("masks.rescored_strip_columns", 64);

// A column with more flips than this, or than fit, is traced a second time to write them.
inline const Tunable stored_flips("masks.stored_flips", 32);

// A round of `instance_masks` measures this many strips.
inline const Tunable strips_per_round("masks.strips_per_round", 1 << 17);

// The CPU follows each ring, instead of doubling stretches of it as the GPU does.
inline const Tunable cpu_walks_rings("masks.cpu_walks_rings", 1);

}  // namespace aftermath::detection::tuning
