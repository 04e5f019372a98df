#pragma once

#include <span>

#include "kernels/detection/suppression/cpu/suppress.h"

namespace aftermath::detection {

// Moves each image's kept keys to the front of its list, and puts their number in `kept`. If the index would take over
// `max_tests`, it returns false, and the lists have lost only what top_k leaves out.
bool SuppressWithIndex(const Task& task, const Decay& decay, std::byte* memory, int64_t max_tests, std::span<int> kept,
                       const CpuContext& context);

}  // namespace aftermath::detection
