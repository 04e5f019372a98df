// CUB's device-wide merge sort. Include this before any other header of CUB or Thrust.
#pragma once

// CUB's merge sort must not use dependent launch. It asks for it on any sm_90 device, but its kernels wait for each
// other only if they were compiled for one (NVIDIA/cccl#9134), and in CCCL 2.8 and 3.0 they race even then (#5297).
// Those two versions predate the public switch.
#define CCCL_DISABLE_PDL
#include <cuda/std/version>
#if CCCL_VERSION >= 2008000 && CCCL_VERSION < 3001000
#include <cuda/std/__cccl/cuda_capabilities.h>
#undef _CCCL_HAS_PDL
#define _CCCL_HAS_PDL 0  // NOLINT(bugprone-reserved-identifier,readability-identifier-naming)
#endif

#include <cstddef>
#include <cub/device/device_merge_sort.cuh>
#include <span>

#include "kernels/core/cuda_check.h"

namespace aftermath {

template <class Item, class Order>
size_t MergeSortBytes(int count) {
  size_t bytes = 0;
  CheckCuda(cub::DeviceMergeSort::SortKeys(nullptr, bytes, static_cast<Item*>(nullptr), count, Order{}));
  return bytes;
}

// `space` has MergeSortBytes().
template <class Item, class Order>
void EnqueueMergeSort(Item* items, int count, Order order, std::span<std::byte> space, cudaStream_t stream) {
  size_t bytes = space.size();
  CheckCuda(cub::DeviceMergeSort::SortKeys(space.data(), bytes, items, count, order, stream));
}

}  // namespace aftermath
