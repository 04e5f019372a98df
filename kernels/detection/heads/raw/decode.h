// The first stage of `detect` for a raw head: fills Task::candidates, and the table of their boxes.
#pragma once

#include "kernels/core/cpu_context.h"
#include "kernels/core/cuda_context.h"
#include "kernels/detection/heads/raw/boxes.h"
#include "kernels/detection/heads/raw/scores.h"

namespace aftermath::detection {

// The floats in which a thread of the CPU holds an anchor's classes: whole cache lines, which are also whole vectors.
inline int64_t ClassBufferSize(const RawScores& scores) { return RoundUp<int64_t>(scores.channels, 16); }

// `class_buffers` has one for each thread.
void DecodeOnCpu(const Task& task, const RawScores& scores, const RawBoxes& boxes, float* class_buffers,
                 const CpuContext& context);
void EnqueueDecode(const Task& task, const RawScores& scores, const RawBoxes& boxes, const CudaContext& context);

// For the maps that masks are made from.
void DequantiseOnCpu(AnyArray from, Quantisation quantisation, float* to, int64_t size);
void EnqueueDequantise(AnyArray from, Quantisation quantisation, float* to, int64_t size, const CudaContext& context);

}  // namespace aftermath::detection
