// The first stage of `detect`: fills Task::candidates from a head.
#pragma once

#include "kernels/core/cpu_context.h"
#include "kernels/core/cuda_context.h"
#include "kernels/detection/heads/head.h"

namespace aftermath::detection {

void DecodeOnCpu(const Task& task, const Head& head, const CpuContext& context);
void EnqueueDecode(const Task& task, const Head& head, const CudaContext& context);

}  // namespace aftermath::detection
