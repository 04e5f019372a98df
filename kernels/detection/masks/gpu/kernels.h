// The GPU's stages, which masks.cu enqueues in turn.
#pragma once

#include "kernels/detection/masks/masks.h"

namespace aftermath::detection {

// No report continues after it.
inline constexpr int kLastRound = INT32_MAX;

// Fills Masks::measures for the candidates.
void EnqueueMeasuring(const Masks& masks, int round, const CudaContext& context);
// Writes the runs or edges of a list. With `measures` it also fills in their areas and extents.
void EnqueueTracing(const Masks& masks, const StripList& list, Coding coding, MaskMeasures* measures, int round,
                    const CudaContext& context);

// Both start from the kept masks' edges.
void EnqueuePolygons(const Masks& masks, const CudaContext& context);
void EnqueueDenseMasks(const Masks& masks, const CudaContext& context);

}  // namespace aftermath::detection
