// The bytes of direct calls, which transport.proto describes under OpenDirectRequest.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>

namespace aftermath::wire {

static_assert(std::endian::native == std::endian::little, "the headers are sent as they lie in memory");

inline std::string DirectPath(const std::string& grpc_path) { return grpc_path + ".direct"; }

using DirectTicket = std::array<char, 16>;

// The most bytes of a request's method, and of its traceparent.
inline constexpr size_t kMaxDirectTextBytes = 1024;

struct DirectRequestHeader {
  uint32_t message_bytes = 0;
  uint16_t method_bytes = 0;
  uint16_t traceparent_bytes = 0;
  uint64_t timeout_us = 0;  // Zero for none.
};

struct DirectReplyHeader {
  uint32_t body_bytes = 0;
  uint32_t code = 0;
  uint64_t output_bytes = 0;
};

}  // namespace aftermath::wire
