// The bytes of requests and replies, as they pass between a front end and the pipeline.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

namespace aftermath::server {

using Chunk = std::span<const std::byte>;

// A message in the pieces in which it arrived. Its sender must not be able to change them, since they are read twice.
struct ReceivedMessage {
  std::vector<Chunk> chunks;
  std::shared_ptr<const void> owner;  // Keeps the chunks valid.
  // The size of a message that was past --max-message-bytes, if the transport dropped it unread. It has no chunks then.
  size_t skipped_bytes = 0;

  [[nodiscard]] size_t size() const {
    size_t bytes = skipped_bytes;
    for (const Chunk& chunk : chunks) bytes += chunk.size();
    return bytes;
  }
};

struct OutgoingMessage {
  // The bytes are not initialised.
  static OutgoingMessage Allocate(size_t size) { return {std::make_unique_for_overwrite<std::byte[]>(size), size}; }

  [[nodiscard]] std::span<std::byte> bytes() const { return {data.get(), size}; }

  std::unique_ptr<std::byte[]> data;
  size_t size = 0;
};

}  // namespace aftermath::server
