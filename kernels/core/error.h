#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>

#include "kernels/core/limits.h"

namespace aftermath {

enum class ErrorCode : uint8_t {
  kInvalidArgument,    // The request is wrong.
  kResourceExhausted,  // The request is past a stated limit.
  kUnavailable,        // A retry may succeed.
  kDeadlineExceeded,
  kCancelled,
  kPermissionDenied,
  kDeviceFailure,  // A CUDA call failed.
};

// The one exception that the library throws. Its message is written for the caller of the service.
class Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  Error(Limit limit, const std::string& message)
      : std::runtime_error(message), code_(ErrorCode::kResourceExhausted), limit_(limit) {}

  [[nodiscard]] ErrorCode code() const { return code_; }
  // The limit that the request passed. The front end adds how to raise it.
  [[nodiscard]] std::optional<Limit> limit() const { return limit_; }

 private:
  ErrorCode code_;
  std::optional<Limit> limit_;
};

}  // namespace aftermath
