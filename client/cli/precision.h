#pragma once

#include "client/cli/array.h"

namespace aftermath::cli {

// Throws for float64 boxes that are too small for their distance from the origin to survive rounding to FP32, such as
// those in map coordinates. A few slivers among ordinary boxes are no reason to refuse.
void CheckBoxesSurviveFp32(const Array& boxes);

}  // namespace aftermath::cli
