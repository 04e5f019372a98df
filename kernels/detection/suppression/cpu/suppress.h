#pragma once

#include "kernels/core/cpu_context.h"
#include "kernels/detection/task.h"

namespace aftermath::detection {

// Suppresses the selected candidates and writes the outputs.
void SuppressOnCpu(const Task& task, const CpuContext& context);

}  // namespace aftermath::detection
