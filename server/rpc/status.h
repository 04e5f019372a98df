#pragma once

#include <grpcpp/support/status.h>

#include <exception>
#include <stdexcept>
#include <string>
#include <string_view>

namespace aftermath::server {

// A failure whose status the kernels' Error has no code for.
struct StatusError : std::runtime_error {
  StatusError(grpc::StatusCode status, const std::string& message) : std::runtime_error(message), code(status) {}

  grpc::StatusCode code;
};

// What to tell the caller of `method` about a failure. Logs it: at debug level, unless it is the server's own fault.
grpc::Status ReportFailure(std::string_view method, const std::exception_ptr& failure);

}  // namespace aftermath::server
