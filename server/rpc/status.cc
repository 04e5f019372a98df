#include "server/rpc/status.h"

#include <new>

#include "kernels/core/error.h"
#include "server/log.h"

namespace aftermath::server {
namespace {

grpc::StatusCode ToStatusCode(ErrorCode code) {
  switch (code) {
    case ErrorCode::kInvalidArgument:
      return grpc::INVALID_ARGUMENT;
    case ErrorCode::kResourceExhausted:
      return grpc::RESOURCE_EXHAUSTED;
    case ErrorCode::kUnavailable:
      return grpc::UNAVAILABLE;
    case ErrorCode::kDeadlineExceeded:
      return grpc::DEADLINE_EXCEEDED;
    case ErrorCode::kCancelled:
      return grpc::CANCELLED;
    case ErrorCode::kPermissionDenied:
      return grpc::PERMISSION_DENIED;
    case ErrorCode::kDeviceFailure:
      break;
  }
  return grpc::INTERNAL;
}

grpc::Status ToStatus(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    return {ToStatusCode(error.code()), error.what()};
  } catch (const StatusError& error) {
    return {error.code, error.what()};
  } catch (const std::bad_alloc&) {
    return {grpc::UNAVAILABLE, "the server is out of memory"};
  } catch (const std::exception& error) {
    return {grpc::INTERNAL, error.what()};
  }
}

}  // namespace

grpc::Status ReportFailure(std::string_view method, const std::exception_ptr& failure) {
  grpc::Status status = ToStatus(failure);
  // The message of a wrong request may quote an element, and tensors stay out of the log.
  const bool may_quote = status.error_code() == grpc::INVALID_ARGUMENT;
  Log(status.error_code() == grpc::INTERNAL ? LogLevel::kError : LogLevel::kDebug, "{} failed: {}", method,
      may_quote ? "an invalid argument" : status.error_message());
  return status;
}

}  // namespace aftermath::server
