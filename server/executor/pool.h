// The streams and memory that requests run in. All device and pinned memory is allocated here, at start.
#pragma once

#include <cstddef>
#include <optional>

#include "kernels/runtime/job.h"
#include "server/executor/range_allocator.h"

namespace aftermath::server {

// Room for one small request at a time.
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
class Budget {
 public:
  struct Share {
    size_t start;
    std::optional<size_t> staging_start;
    // `host` is null if the staging had no room. The request then brings pageable memory, which the share bounds too.
    Arena arena;
  };

  // Any needs of up to `bytes` fits once the others have left.
  Budget(Device device, size_t bytes, size_t staging_bytes);

  std::optional<Share> Reserve(const MemoryNeeds& needs);
  void Release(const Share& share);

 private:
  Memory staging_;
  Memory device_;
  RangeAllocator ranges_;
  RangeAllocator staging_ranges_;
};

}  // namespace aftermath::server
