#include <algorithm>
#include <cstring>

#include "kernels/core/launch.cuh"
#include "kernels/core/portable.h"
#include "kernels/runtime/transfers.h"

namespace aftermath {
namespace {

// Every toolkit allows a kernel 4 KiB of arguments.
constexpr unsigned kVectorsPerUpload = 128;
constexpr unsigned kFillThreads = 256;

struct UploadedBytes {
  uint4 vectors[kVectorsPerUpload];
};

__global__ void StoreArgument(uint4* to, const __grid_constant__ UploadedBytes bytes) {
  to[threadIdx.x] = bytes.vectors[threadIdx.x];
}

__global__ void ZeroFill(uint4* to, size_t vectors) {
  const size_t vector = size_t{blockIdx.x} * kFillThreads + threadIdx.x;
  if (vector < vectors) to[vector] = {};
}

}  // namespace

void EnqueueUploadByValue(std::byte* to, std::span<const std::byte> from, const CudaContext& context) {
  for (size_t start = 0; start < from.size(); start += sizeof(UploadedBytes)) {
    const size_t size = std::min(sizeof(UploadedBytes), from.size() - start);
    UploadedBytes bytes{};
    std::memcpy(&bytes, &from[start], size);
    const auto threads = static_cast<unsigned>(CeilDiv(size, sizeof(uint4)));
    Launch(StoreArgument, {1, threads}, context, reinterpret_cast<uint4*>(to + start), bytes);
  }
}

void EnqueueCopy(void* to, const void* from, size_t bytes, const CudaContext& context) {
  CheckCuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, context.stream));
}

void EnqueueZeroFill(std::span<std::byte> memory, const CudaContext& context) {
  const size_t vectors = memory.size() / sizeof(uint4);
  const auto blocks = static_cast<unsigned>(CeilDiv(vectors, kFillThreads));
  Launch(ZeroFill, {blocks, kFillThreads}, context, reinterpret_cast<uint4*>(memory.data()), vectors);
}

// Every file is compiled for the same architectures, so any kernel speaks for all.
int CompiledArchitecture() {
  cudaFuncAttributes attributes{};
  CheckCuda(cudaFuncGetAttributes(&attributes, ZeroFill));
  return attributes.ptxVersion;
}

}  // namespace aftermath
