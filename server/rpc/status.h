#pragma once

#include <grpcpp/support/status.h>

#include <exception>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace aftermath::server {

// A failure whose status the kernels' Error has no code for.
struct StatusError : std::runtime_error {
  StatusError(grpc::StatusCode status, const std::string& message) : std::runtime_error(message), code(status) {}

  grpc::StatusCode code;
};

// What to tell the caller about a failure.
grpc::Status ToStatus(const std::exception_ptr& failure);

// The bytes needed, if the status stands for OutputSpaceTooSmall.
std::optional<uint64_t> OutputBytesOf(const grpc::Status& status);

// Such as "INVALID_ARGUMENT".
std::string_view StatusName(grpc::StatusCode code);

}  // namespace aftermath::server
