#include "proto/wire/address.h"

#include <sys/un.h>

#include <cctype>
#include <charconv>
#include <cstdint>
#include <stdexcept>

namespace aftermath::wire {
namespace {

constexpr std::string_view kUnixScheme = "unix:";
constexpr size_t kLongestPath = sizeof(sockaddr_un::sun_path) - 1;

[[noreturn]] void Refuse(std::string_view text, const std::string& expected) {
  throw std::invalid_argument("got the address \"" + std::string(text) + "\"; expected " + expected);
}

}  // namespace

Address Address::Parse(std::string_view text) {
  if (text.starts_with(kUnixScheme)) {
    std::string_view path = text.substr(kUnixScheme.size());
    if (path.starts_with("///")) path.remove_prefix(2);  // The URI form.
    if (path.empty() || path.size() > kLongestPath) {
      Refuse(text, "a path of 1 to " + std::to_string(kLongestPath) + " bytes");
    }
    return {{}, 0, std::string(path)};
  }
  const size_t colon = text.rfind(':');
  if (colon == 0 || colon == std::string_view::npos) Refuse(text, "host:port or unix:PATH");
  uint16_t port = 0;
  const char* const end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data() + colon + 1, end, port);
  if (parsed.ec != std::errc{} || parsed.ptr != end) Refuse(text, "host:port with a port up to 65535, or unix:PATH");
  return {std::string(text.substr(0, colon)), port, {}};
}

std::string Address::bare_host() const {
  return host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host;
}

std::string Address::ToString() const {
  return is_unix() ? std::string(kUnixScheme) + path : host + ":" + std::to_string(port);
}

std::string Address::ToTarget() const {
  if (!is_unix()) return ToString();
  constexpr std::string_view kHexDigits = "0123456789ABCDEF";
  std::string target(kUnixScheme);
  for (const unsigned char byte : path) {
    if (std::isalnum(byte) != 0 || byte == '.' || (byte == '/' && target.back() != '/')) {
      target += static_cast<char>(byte);
    } else {
      target += {'%', kHexDigits[byte >> 4], kHexDigits[byte & 15]};
    }
  }
  return target;
}

}  // namespace aftermath::wire
