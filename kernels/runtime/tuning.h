// The thresholds that choose between variants in the runtime.
#pragma once

#include "kernels/core/tuning.h"

namespace aftermath::tuning {

// Up to this many bytes go to the GPU as a kernel's argument instead of by a copy engine. With `image_sizes` on
// the host, Engine's `detect` takes 29 us instead of 30 to 34 on an H200.
inline const Tunable most_bytes_by_value("runtime.most_bytes_by_value", 2048);

// Up to this many bytes of outputs come back with the report, which spares a second wait. Engine's `detect` takes 22 us
// instead of 46 on an H200.
inline const Tunable most_inline_bytes("runtime.most_inline_bytes", 512 << 10);

// Smaller label maps are expanded from runs, or scanned for them, on the host.
inline const Tunable least_bytes_for_gpu_runs("runtime.least_bytes_for_gpu_runs", 512 << 10);

}  // namespace aftermath::tuning
