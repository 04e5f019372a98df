#pragma once

#include <grpcpp/support/status.h>

#include <exception>
#include <string_view>

namespace aftermath::server {

// What to tell the caller of `method` about a failure. Logs it: at debug level, unless it is the server's own fault.
grpc::Status ReportFailure(std::string_view method, const std::exception_ptr& failure);

}  // namespace aftermath::server
