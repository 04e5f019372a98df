#include "server/rpc/status.h"

#include <array>
#include <new>

#include "kernels/core/fail.h"
#include "server/regions/region_use.h"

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

}  // namespace

grpc::Status ToStatus(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    return {ToStatusCode(error.code()), WithRemedy(error, "--max-{}", '-').what()};
  } catch (const OutputSpaceTooSmall& error) {
    return {grpc::FAILED_PRECONDITION, error.what(), std::to_string(error.needed_bytes)};
  } catch (const StatusError& error) {
    return {error.code, error.what()};
  } catch (const std::bad_alloc&) {
    return {grpc::UNAVAILABLE, "the server is out of memory"};
  } catch (const std::exception& error) {
    return {grpc::INTERNAL, error.what()};
  }
}

std::optional<uint64_t> OutputBytesOf(const grpc::Status& status) {
  if (status.error_code() != grpc::FAILED_PRECONDITION) return {};
  return std::stoull(status.error_details());
}

std::string_view StatusName(grpc::StatusCode code) {
  static constexpr std::array kNames = {
      "OK",        "CANCELLED",      "UNKNOWN",           "INVALID_ARGUMENT",   "DEADLINE_EXCEEDED",
      "NOT_FOUND", "ALREADY_EXISTS", "PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION",
      "ABORTED",   "OUT_OF_RANGE",   "UNIMPLEMENTED",     "INTERNAL",           "UNAVAILABLE",
      "DATA_LOSS", "UNAUTHENTICATED"};
  return kNames.at(code);
}

}  // namespace aftermath::server
