// Gathering a head's candidates into Task::candidates.
#pragma once

#include "kernels/core/cuda_context.h"
#include "kernels/core/plan.h"
#include "kernels/detection/heads/head.h"

namespace aftermath::detection {

void FindCandidates(const Task& task, const Head& head, const CpuContext& context);
void EnqueueCandidates(const Task& task, const Head& head, const CudaContext& context);

}  // namespace aftermath::detection
