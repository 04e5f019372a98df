// The streams and memory that requests run in. All device and pinned memory is allocated here, at start.
#pragma once

#include <cstddef>
#include <optional>

#include "kernels/runtime/job.h"
#include "server/pipeline/executor/range_allocator.h"

namespace aftermath::server {

// The stream and memory for one small request at a time.
class Slot {
 public:
  Slot(Device device, size_t bytes);

  [[nodiscard]] const CudaStream* stream() const { return stream_ ? &*stream_ : nullptr; }
  [[nodiscard]] Arena arena() const { return {host_.data(), device_.data(), stream_.has_value()}; }

 private:
  std::optional<CudaStream> stream_;
  Memory host_;
  Memory device_;
};

// The memory that large requests share. Not thread-safe.
class LargePool {
 public:
  struct Lease {
    size_t start;
    std::optional<size_t> staging_start;
    // `host` is null if the staging had no room. The request then brings pageable memory, which counts against the pool
    // too.
    Arena arena;
  };

  // A request of up to `bytes` always fits an empty pool.
  LargePool(Device device, size_t bytes, size_t staging_bytes);

  std::optional<Lease> Reserve(const MemoryNeeds& needs);
  void Release(const Lease& lease);

 private:
  Memory staging_;
  Memory device_;
  RangeAllocator ranges_;
  RangeAllocator staging_ranges_;
};

}  // namespace aftermath::server
