// Scalar work on one RoI. It is compiled for each instruction set, because rounding a float takes several times as long
// with only the baseline instructions.
#pragma once

#include "kernels/roi/common/cpu/tap_table.h"
#include "kernels/roi/pooling/problem.h"

namespace aftermath::roi {

// PoolSmallRoi takes at most this many samples, and so at most this many bins.
inline constexpr int kMaxSmallRoiSamples = 1024;
// It pools this many channels at a time.
inline constexpr int kSmallRoiPlanes = 3;

void FillTaps(const Pooling& pooling, const Roi& roi, TapTable& table);

// Pools every channel of a RoI without making a table of its taps.
void PoolSmallRoi(const Pooling& pooling, const Roi& roi, int index);

}  // namespace aftermath::roi
