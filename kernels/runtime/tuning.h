// The thresholds that choose between variants in the runtime.
#pragma once

#include "kernels/core/tuning.h"

namespace aftermath::tuning {

// Up to this many bytes go to the GPU as a kernel's argument instead of by a copy engine.
inline const Tunable most_bytes_by_value("runtime.most_bytes_by_value", 2048);

// Up to this many bytes of outputs come back with the report, which spares a second wait.
inline const Tunable most_inline_bytes("runtime.most_inline_bytes", 512 << 10);

// The kernel that sends the report may start while the last one runs.
inline const Tunable early_readback("runtime.early_readback", 1);

// Smaller label maps are expanded from runs, or scanned for them, on the host.
inline const Tunable least_bytes_for_gpu_runs("runtime.least_bytes_for_gpu_runs", 512 << 10);

}  // namespace aftermath::tuning
