#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace aftermath::client {

// gRPC's status codes, under the same numbers. Those without a name here can occur too.
enum class Status : uint8_t {
  kCancelled = 1,
  kInvalidArgument = 3,  // The request is wrong, whichever end noticed.
  kDeadlineExceeded = 4,
  kPermissionDenied = 7,
  kResourceExhausted = 8,   // The request is past one of the server's limits.
  kFailedPrecondition = 9,  // The process was forked after its parent had called a server.
  kUnimplemented = 12,      // The server is older than this client.
  kInternal = 13,
  kUnavailable = 14,  // There is no server, or it stayed busy through every retry.
};

// The one exception that the library throws. Where the server refused a call, the message is the server's.
class Error : public std::runtime_error {
 public:
  Error(Status status, const std::string& message) : std::runtime_error(message), status_(status) {}

  [[nodiscard]] Status status() const { return status_; }

 private:
  Status status_;
};

}  // namespace aftermath::client
