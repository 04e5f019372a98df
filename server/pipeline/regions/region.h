// Memory that a caller shares with the server.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "kernels/core/tensor.h"

namespace aftermath::server {

// Mapped for as long as it lives. Its owner can write it at any time.
class Region {
 public:
  Region() = default;
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  virtual ~Region() = default;

  [[nodiscard]] virtual Device location() const = 0;
  [[nodiscard]] virtual std::span<std::byte> bytes() const = 0;
  // False once the owner has taken some of the memory away. Reading or writing it is still safe then, but the
  // data is lost.
  [[nodiscard]] virtual bool IsIntact() const { return true; }
};

// The part of a file or an allocation that a region covers.
struct ByteRange {
  uint64_t offset = 0;
  uint64_t size = 0;  // Zero for all that follows the offset.

  // Returns the range with its size filled in. Throws an error about `name` unless it lies within `total` bytes.
  [[nodiscard]] ByteRange Within(uint64_t total, std::string_view name) const;
};

}  // namespace aftermath::server
