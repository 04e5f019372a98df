#pragma once

#include "kernels/core/cpu_context.h"
#include "kernels/detection/suppression/task.h"

namespace aftermath::suppression {

// Suppresses the gathered candidates and writes the outputs.
void SuppressOnCpu(const Task& task, const CpuContext& context);

}  // namespace aftermath::suppression
