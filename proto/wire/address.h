#pragma once

#include <string>
#include <string_view>

namespace aftermath::wire {

inline constexpr std::string_view kDefaultAddress = "127.0.0.1:50051";

// Where a server listens: "host:port", "[ipv6]:port" or "unix:PATH".
struct Address {
  // Throws std::invalid_argument, with a message that says what is expected.
  static Address Parse(std::string_view text);

  [[nodiscard]] bool is_unix() const { return !path.empty(); }
  // Without the brackets of an IPv6 address.
  [[nodiscard]] std::string bare_host() const;
  // The form that Parse takes.
  [[nodiscard]] std::string ToString() const;
  // The form that gRPC takes, in which a path is escaped.
  [[nodiscard]] std::string ToTarget() const;

  std::string host;
  int port = 0;
  std::string path;
};

}  // namespace aftermath::wire
