// Reads protobuf's wire format in place, from the pieces that a message arrived in. Protobuf's own parser would copy
// every tensor into a string first, and expand a list of numbers eightfold before any limit could refuse it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>

#include "server/pipeline/message.h"

namespace aftermath::server {

// A view of bytes that lie in a sequence of chunks. Each Take removes from its front, and throws if too few are left.
class Bytes {
 public:
  Bytes() = default;
  explicit Bytes(std::span<const Chunk> chunks);

  [[nodiscard]] size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }

  Bytes Take(size_t count);
  // The contiguous bytes at the front: from 1 to `at_most` of them.
  Chunk TakeChunk(size_t at_most = SIZE_MAX);
  void TakeInto(std::span<std::byte> destination);
  // Likewise, with non-temporal stores: for large data that the CPU will not read again.
  void StreamInto(std::span<std::byte> destination);

  // Most varints in a long list have one or two bytes, unpredictably, so that case is decoded without a branch.
  uint64_t TakeVarint() {
    if (size_ < 2 || current_.size() < 2 || (current_[0] & current_[1]) >= kMoreBit) return TakeAnyVarint();
    const auto first = std::to_integer<uint64_t>(current_[0]);
    const uint64_t more = first >> kVarintBits;
    const uint64_t value = first + more * ((std::to_integer<uint64_t>(current_[1]) - 1) << kVarintBits);
    current_ = current_.subspan(1 + more);
    size_ -= 1 + more;
    return value;
  }

  template <class T>
  T TakeFixed() {
    T value{};
    TakeInto(std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }

  [[nodiscard]] std::string ToString() const;
  // Likewise, but throws if the bytes are too many for a name.
  [[nodiscard]] std::string ToName() const;
  // The number of varints in these bytes.
  [[nodiscard]] int64_t CountVarints() const;

 private:
  static constexpr std::byte kMoreBit{0x80};
  static constexpr int kVarintBits = 7;

  uint64_t TakeAnyVarint();
  std::byte TakeByte();

  Chunk current_;
  const Chunk* next_ = nullptr;
  size_t size_ = 0;
};

enum class WireType : uint8_t { kVarint = 0, kFixed64 = 1, kSized = 2, kFixed32 = 5 };

struct WireField {
  int number;
  WireType type;
  Bytes body;  // Without the tag and the size: one value, packed values, or a message.

  // Whether this can be part of a repeated field, packed or not.
  [[nodiscard]] bool IsListOf(WireType element) const { return type == element || type == WireType::kSized; }
};

// The message's next field, if any.
std::optional<WireField> TakeField(Bytes& message);

// Walks the values of a repeated field in nested messages, whose pieces protobuf allows to lie anywhere.
class ListReader {
 public:
  // `path` has a field number for each level.
  ListReader(const Bytes& message, std::initializer_list<int> path);

  // The bytes that start with the next value, for the caller to take it from. Empty after the last.
  Bytes& Rest() { return levels_[depth_].empty() ? FindMore() : levels_[depth_]; }

 private:
  static constexpr int kMaxDepth = 3;

  Bytes& FindMore();

  int depth_;
  std::array<int, kMaxDepth> path_{};
  std::array<Bytes, kMaxDepth + 1> levels_;
};

}  // namespace aftermath::server
