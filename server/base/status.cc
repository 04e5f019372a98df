#include "server/base/status.h"

#include <array>
#include <new>

#include "kernels/core/fail.h"

namespace aftermath::server {
namespace {

StatusCode ToStatusCode(ErrorCode code) {
  switch (code) {
    case ErrorCode::kInvalidArgument:
      return StatusCode::kInvalidArgument;
    case ErrorCode::kResourceExhausted:
      return StatusCode::kResourceExhausted;
    case ErrorCode::kUnavailable:
      return StatusCode::kUnavailable;
    case ErrorCode::kDeadlineExceeded:
      return StatusCode::kDeadlineExceeded;
    case ErrorCode::kCancelled:
      return StatusCode::kCancelled;
    case ErrorCode::kPermissionDenied:
      return StatusCode::kPermissionDenied;
    case ErrorCode::kDeviceFailure:
      break;
  }
  return StatusCode::kInternal;
}

}  // namespace

Status ToStatus(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    return {ToStatusCode(error.code()), WithRemedy(error, "--max-{}", '-').what()};
  } catch (const StatusError& error) {
    return {error.code, error.what(), error.output_bytes};
  } catch (const std::bad_alloc&) {
    return {StatusCode::kUnavailable, "the server is out of memory"};
  } catch (const std::exception& error) {
    return {StatusCode::kInternal, error.what()};
  }
}

std::string_view StatusName(StatusCode code) {
  static constexpr std::array kNames = {
      "OK",        "CANCELLED",      "UNKNOWN",           "INVALID_ARGUMENT",   "DEADLINE_EXCEEDED",
      "NOT_FOUND", "ALREADY_EXISTS", "PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION",
      "ABORTED",   "OUT_OF_RANGE",   "UNIMPLEMENTED",     "INTERNAL",           "UNAVAILABLE",
      "DATA_LOSS", "UNAUTHENTICATED"};
  return kNames.at(static_cast<size_t>(code));
}

}  // namespace aftermath::server
