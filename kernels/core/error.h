#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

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

  [[nodiscard]] ErrorCode code() const { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace aftermath
