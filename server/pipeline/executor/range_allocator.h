#pragma once

#include <cstddef>
#include <map>
#include <optional>

#include "kernels/core/workspace.h"

namespace aftermath::server {

// Hands out aligned, disjoint ranges of [0, capacity), first fit. For a handful of ranges at a time.
class RangeAllocator {
 public:
  explicit RangeAllocator(size_t capacity) : capacity_(capacity) {}

  // The range's start, or nothing if no gap is wide enough.
  std::optional<size_t> Allocate(size_t bytes) {
    bytes = RoundUp(Max<size_t>(bytes, 1), Carver::kAlignment);
    size_t start = 0;
    for (const auto& [taken_start, taken_end] : taken_) {
      if (taken_start - start >= bytes) break;
      start = taken_end;
    }
    if (capacity_ - start < bytes) return std::nullopt;
    taken_.emplace(start, start + bytes);
    return start;
  }

  void Free(size_t start) { taken_.erase(start); }

 private:
  size_t capacity_;
  std::map<size_t, size_t> taken_;
};

}  // namespace aftermath::server
