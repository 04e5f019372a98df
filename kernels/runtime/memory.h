#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <utility>

namespace aftermath {

// A block of uninitialised memory.
class Memory {
 public:
  Memory() = default;
  static Memory Host(size_t bytes);
  static Memory Pinned(size_t bytes);
  static Memory OnGpu(size_t bytes);

  // Replaces the block with one from `allocate` if it has fewer than `bytes`. Its contents are then lost.
  std::byte* Grow(size_t bytes, Memory (*allocate)(size_t));

  [[nodiscard]] std::byte* data() const { return data_.get(); }
  [[nodiscard]] std::span<std::byte> span() const { return {data_.get(), bytes_}; }

 private:
  using Release = std::function<void(void*)>;

  Memory(void* data, size_t bytes, Release release)
      : data_(static_cast<std::byte*>(data), std::move(release)), bytes_(bytes) {}

  std::unique_ptr<std::byte, Release> data_;
  size_t bytes_ = 0;
};

}  // namespace aftermath
