// How a call ends, whichever front end carries it.
#pragma once

#include <cstdint>
#include <exception>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace aftermath::server {

// The codes that the server gives, with gRPC's numbers.
enum class StatusCode : uint8_t {
  kOk = 0,
  kCancelled = 1,
  kInvalidArgument = 3,
  kDeadlineExceeded = 4,
  kNotFound = 5,
  kPermissionDenied = 7,
  kResourceExhausted = 8,
  kFailedPrecondition = 9,
  kUnimplemented = 12,
  kInternal = 13,
  kUnavailable = 14,
};

struct Status {
  StatusCode code = StatusCode::kOk;
  std::string message{};
  // Set if the request's output space is too small: the bytes that it needs. Clients provoke this to learn the size, so
  // it is neither logged nor counted as a failure.
  std::optional<uint64_t> output_bytes{};

  [[nodiscard]] bool ok() const { return code == StatusCode::kOk; }
};

// A failure that the kernels' Error cannot express.
struct StatusError : std::runtime_error {
  StatusError(StatusCode code, const std::string& message, std::optional<uint64_t> output_bytes = {})
      : std::runtime_error(message), code(code), output_bytes(output_bytes) {}

  StatusCode code;
  std::optional<uint64_t> output_bytes;
};

// What to tell the caller about a failure. An error about a limit gains the flag that raises it.
Status ToStatus(const std::exception_ptr& failure);

// Such as "INVALID_ARGUMENT".
std::string_view StatusName(StatusCode code);

}  // namespace aftermath::server
