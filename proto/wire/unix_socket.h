#pragma once

#include <sys/un.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "proto/wire/file_descriptor.h"

namespace aftermath::wire {

// Nothing if the path is too long for a socket.
std::optional<sockaddr_un> UnixSocketName(const std::string& path);

template <class Plain>
std::span<const std::byte> BytesOf(const Plain& value) {
  return std::as_bytes(std::span(&value, 1));
}

template <class Plain>
std::span<std::byte> WritableBytesOf(Plain& value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

// A connected stream socket whose every transfer has a deadline. For one thread at a time, but for HangUp.
class UnixSocket {
 public:
  using Clock = std::chrono::steady_clock;
  // After anything but kDone, the socket is of no further use.
  enum class Transfer : uint8_t { kDone, kClosed, kTimedOut };

  explicit UnixSocket(FileDescriptor descriptor);
  // Nothing if no server takes the connection at once.
  static std::optional<UnixSocket> Connect(const std::string& path);

  [[nodiscard]] Transfer Send(std::span<const std::span<const std::byte>> pieces, Clock::time_point deadline) const;
  [[nodiscard]] Transfer Receive(std::span<std::byte> into, Clock::time_point deadline);
  [[nodiscard]] Transfer Skip(size_t bytes, Clock::time_point deadline);

  // Whether bytes or the end of the stream have come by the deadline. With one that has passed, it only looks.
  [[nodiscard]] bool AwaitInput(Clock::time_point deadline) const;

  // Ends the connection for both sides, even if a forked child still holds the descriptor.
  void HangUp() const;
  [[nodiscard]] int descriptor() const { return descriptor_.get(); }

 private:
  [[nodiscard]] bool Await(int16_t events, Clock::time_point deadline) const;
  // Receives at least one byte, and shortens `into` to those that it got.
  [[nodiscard]] Transfer ReceiveSome(std::span<std::byte>& into, Clock::time_point deadline) const;

  FileDescriptor descriptor_;
  std::vector<std::byte> buffer_;  // Lets one system call read a header and a small message.
  std::span<std::byte> unread_;    // The part of the buffer that Receive has not handed out yet.
};

}  // namespace aftermath::wire
