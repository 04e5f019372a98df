#pragma once

#include "kernels/runtime/job.h"

namespace aftermath::server {

// Runs every operator's sample, so that no request pays for loading code or for a stream's first use. Samples that need
// more than `arena_bytes` are left out.
void WarmUp(Target target, const Processors& processors, const Arena& arena, size_t arena_bytes);

}  // namespace aftermath::server
