// Operator calls that skip gRPC, for a server on a Unix socket. Not part of the library's interface.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "client/connection.h"
#include "proto/wire/arrival_poller.h"
#include "proto/wire/unix_socket.h"

namespace aftermath::client {

// A pool of direct connections, each for one call at a time. Thread-safe.
class DirectCalls {
 public:
  // Connections are admitted through `grpc`, whose address and options they share.
  explicit DirectCalls(std::shared_ptr<const Connection> grpc) : grpc_(std::move(grpc)) {}

  // As Connection::Call. Returns false if the call should go through gRPC instead, which also does any retrying: there
  // is no direct connection to be had, it broke, or the server is busy or stopping.
  bool TryCall(const std::string& path, const std::vector<Piece>& request, const Deadline& deadline,
               google::protobuf::Message& response);

 private:
  using Clock = wire::UnixSocket::Clock;
  using Transfer = wire::UnixSocket::Transfer;

  struct Link {
    Link(wire::UnixSocket socket, std::chrono::microseconds poll_margin, std::shared_ptr<const void> counted);
    Link(const Link&) = delete;
    Link& operator=(const Link&) = delete;
    ~Link() { socket.HangUp(); }

    wire::UnixSocket socket;
    wire::ArrivalPoller<> poller;
    std::shared_ptr<const void> counted;
  };
  struct Reply;

  std::unique_ptr<Link> Take(const Deadline& deadline);
  [[nodiscard]] std::optional<wire::UnixSocket> Open(const Deadline& deadline) const;
  Transfer RoundTrip(Link& link, const std::string& path, const std::vector<Piece>& request, const Deadline& deadline,
                     Reply& reply) const;

  const std::shared_ptr<const Connection> grpc_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Link>> idle_;
  // Each link holds a copy, so its count of owners tells how many are open.
  const std::shared_ptr<const void> link_counter_ = std::make_shared<char>();
  Clock::time_point next_attempt_;
};

}  // namespace aftermath::client
