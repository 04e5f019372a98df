#include "kernels/runtime/memory.h"

#include <sys/mman.h>

#include <cstdlib>
#include <new>

#include "kernels/core/fail.h"
#include "kernels/core/workspace.h"

#if AFTERMATH_CUDA
#include "kernels/core/cuda_check.h"
#endif

namespace aftermath {

Memory Memory::Host(size_t bytes) {
  // Huge pages are far quicker to fault in and to scan. They are mapped apart, so as not to fragment malloc's heap.
  constexpr size_t kHugePage = size_t{2} << 20;
  if (bytes < 2 * kHugePage) {
    void* data = std::aligned_alloc(Carver::kAlignment, RoundUp(bytes + 1, Carver::kAlignment));
    if (data == nullptr) throw std::bad_alloc();
    return {data, bytes, std::free};
  }
  const size_t mapped = RoundUp(bytes, kHugePage);
  void* data = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) throw std::bad_alloc();
  madvise(data, bytes, MADV_HUGEPAGE);
  return {data, bytes, [mapped](void* block) { munmap(block, mapped); }};
}

std::byte* Memory::Grow(size_t bytes, Memory (*allocate)(size_t)) {
  if (bytes_ < bytes) {
    *this = {};
    *this = allocate(bytes);
  }
  return data();
}

#if AFTERMATH_CUDA

Memory Memory::Pinned(size_t bytes) {
  void* data = nullptr;
  CheckCuda(cudaMallocHost(&data, bytes));
  return {data, bytes, [](void* memory) { cudaFreeHost(memory); }};
}

Memory Memory::OnGpu(size_t bytes) {
  void* data = nullptr;
  CheckCuda(cudaMalloc(&data, bytes));
  return {data, bytes, [](void* memory) { cudaFree(memory); }};
}

#else

Memory Memory::Pinned(size_t /*bytes*/) { throw NoCuda(); }
Memory Memory::OnGpu(size_t /*bytes*/) { throw NoCuda(); }

#endif

}  // namespace aftermath
