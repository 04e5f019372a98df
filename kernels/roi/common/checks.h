// The checks that the RoI operators' plans share.
#pragma once

#include <cstdint>
#include <string_view>

#include "kernels/core/arguments.h"
#include "kernels/core/error.h"
#include "kernels/core/plan.h"
#include "kernels/roi/common/features.h"

namespace aftermath::roi {

// The sizes of `features`, which is [N,C,H,W] or [N,H,W,C] as `channels_last` says.
Features ReadFeatures(ArgumentReader& reader, const Input& features, const BoolField& channels_last);

// Takes the rows from a map without columns, and the reverse. It has no samples, so no limit would bound a walk of
// them.
Features CollapsedIfEmpty(Features map);

// Refuses a map that FP32 coordinates or 32-bit offsets cannot address.
void CheckMap(const Input& input, int64_t channels, int64_t height, int64_t width);

// Refuses an output whose `parts`, which `part` names, have too many values each for 32-bit offsets.
void CheckValues(const Output& output, int64_t parts, std::string_view part, const Limits& limits);

// Refuses more RoIs than one launch has blocks.
void CheckRoiCount(const Input& rois);

// The parameter sampling_ratio, 0 if adaptive. Refuses one that takes `values` outputs past the limit on samples.
int ReadSamplingRatio(ArgumentReader& reader, const IntField& sampling_ratio, int64_t values);

// One thread takes all of a bin's samples, so they have a limit of their own where the map does not bound them.
int64_t MaxBinSamples(const Limits& limits);

[[nodiscard]] Error TooManySamples(const Limits& limits);
[[nodiscard]] Error TooManyBinSamples(std::string_view what, const Limits& limits);

}  // namespace aftermath::roi
