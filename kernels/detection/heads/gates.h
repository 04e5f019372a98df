// Turns a minimum score into the stored values that a scan may skip.
#pragma once

#include "kernels/detection/heads/raw/scores.h"

namespace aftermath::detection {

// A logit below which the sigmoid cannot reach `min_score`.
float MinLogit(float min_score);

// The values below `end` that a scan of floats may skip.
SkippedValues SkippedBelow(float lowest, float end);

// Sets `min_value`, the gates and their channels, once the rest is known.
void SetGates(RawScores& scores, float min_score);

}  // namespace aftermath::detection
