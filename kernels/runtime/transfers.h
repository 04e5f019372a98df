// Copies and fills that a CUDA graph can capture, since they keep no pointer to the host's memory. Small ones are
// kernels, which follow another kernel sooner than a copy engine does.
#pragma once

#include <cstddef>
#include <span>

#include "kernels/core/cuda_context.h"

namespace aftermath {

// `to` is on a 16-byte boundary, with room up to the next one after the bytes. `from` is read before this returns.
void EnqueueUploadByValue(std::byte* to, std::span<const std::byte> from, const CudaContext& context);

// Between any two kinds of memory. It may be captured only if both are the GPU's.
void EnqueueCopy(void* to, const void* from, size_t bytes, const CudaContext& context);

// `memory` and its size are multiples of 16 bytes.
void EnqueueZeroFill(std::span<std::byte> memory, const CudaContext& context);

// See CudaContext::compiled_architecture. Throws if the calling thread's GPU cannot load the kernels.
int CompiledArchitecture();

}  // namespace aftermath
