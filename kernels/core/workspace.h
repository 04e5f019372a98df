#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kernels/core/tensor.h"

namespace aftermath {

// Cuts arrays out of a block of memory. Run a description of scratch memory over a default Carver to learn its size,
// and over the memory itself to get its pointers.
class Carver {
 public:
  static constexpr size_t kAlignment = 256;

  Carver() = default;
  explicit Carver(std::byte* memory) : memory_(memory) {}

  template <class T>
  T* Take(int64_t count) {
    const size_t start = bytes_;
    bytes_ = std::min<size_t>(RoundUp(start + Product({count, sizeof(T)}), kAlignment), kSaturatedSize);
    return memory_ == nullptr ? nullptr : reinterpret_cast<T*>(memory_ + start);
  }

  [[nodiscard]] size_t bytes() const { return bytes_; }

 private:
  std::byte* memory_ = nullptr;
  size_t bytes_ = 0;
};

}  // namespace aftermath
