// A direct connection, written from transport.proto's description. It shares no code with the server or the client.
#pragma once

#include <chrono>
#include <string>

#include "proto/wire/file_descriptor.h"
#include "tests/server/caller.h"

namespace aftermath::test {

// The bytes of a request. A timeout of zero is none.
std::string DirectRequest(const Message& message, std::chrono::microseconds timeout = {},
                          const std::string& traceparent = "");

class DirectCaller {
 public:
  // Connects to the socket beside `address`, "unix:PATH", and reads the ticket.
  static DirectCaller Unadmitted(const std::string& address);
  // Also shows the ticket. Throws if the connection is not admitted.
  explicit DirectCaller(const std::string& address);
  explicit DirectCaller(wire::FileDescriptor socket);

  // Empty if the server did not take the connection.
  [[nodiscard]] const std::string& ticket() const { return ticket_; }
  [[nodiscard]] Reply ShowTicket(const Caller& caller) const;

  void Send(const std::string& bytes) const;
  void EndSending() const;
  // If the server closes the connection instead, the status is UNKNOWN with the message "closed".
  [[nodiscard]] Reply Read(const std::string& method = "") const;
  [[nodiscard]] Reply Call(const Message& message) const;

 private:
  // Fewer bytes if the connection ends.
  [[nodiscard]] std::string ReadBytes(size_t count) const;

  wire::FileDescriptor socket_;
  std::string ticket_;
};

}  // namespace aftermath::test
