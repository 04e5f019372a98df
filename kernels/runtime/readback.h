// What the GPU sends to the host at the end of a round: the report, and with the last round the small outputs.
#pragma once

#include <cstddef>

#include "kernels/core/cuda_context.h"
#include "kernels/core/report.h"

namespace aftermath {

// A stream has one on the GPU and one in pinned memory.
struct HostReadback {
  Report report;
  unsigned blocks_done;  // On the GPU. Zero between rounds.
  unsigned arrived;      // On the host, which polls it.
};

// Outputs that travel with the report, if the run has succeeded by the end of `round`.
struct InlineOutputs {
  static constexpr size_t kMost = 16;

  // On 16-byte boundaries, from the GPU to pinned memory.
  struct Item {
    const std::byte* from;
    std::byte* to;
    size_t bytes;
    size_t row_bytes;  // If not zero, only the rows that `row_counter` counts are sent.
    int row_counter;
  };

  int round = 0;
  unsigned count = 0;
  Item items[kMost]{};
};

void EnqueueReadback(HostReadback* from, HostReadback* to, const InlineOutputs& outputs, const CudaContext& context);

}  // namespace aftermath
