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

// Sets both sides to 0 if either is. Such a map has no samples, so no limit would stop a loop over its other side.
Features CollapsedIfEmpty(Features map);

// Refuses a map that FP32 coordinates or 32-bit offsets cannot address.
void CheckMap(const Input& input, int64_t channels, int64_t height, int64_t width);

// Refuses an output if each of its `parts` has too many values for 32-bit offsets. `part` names one in the message.
void CheckValues(const Output& output, int64_t parts, std::string_view part, const Limits& limits);

// Refuses more RoIs than one launch has blocks.
void CheckRoiCount(const Input& rois);

// Returns 0 for adaptive sampling. Refuses a fixed ratio at which `values` outputs would pass the limit on samples.
int ReadSamplingRatio(ArgumentReader& reader, const IntField& sampling_ratio, int64_t values);

// The limit on one bin's samples, for bins whose samples the map's size does not bound. One thread takes them all.
int64_t MaxBinSamples(const Limits& limits);

[[nodiscard]] Error TooManySamples(const Limits& limits);
[[nodiscard]] Error TooManyBinSamples(std::string_view what, const Limits& limits);

}  // namespace aftermath::roi
