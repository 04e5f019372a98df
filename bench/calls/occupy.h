#pragma once

#include <cstdint>

#include "kernels/core/cuda_context.h"

namespace aftermath::bench {

// Enqueues a kernel that runs on every multiprocessor for that long.
void Occupy(const CudaContext& context, int64_t microseconds);

}  // namespace aftermath::bench
