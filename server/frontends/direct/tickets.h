// A direct connection is served only once its caller has shown the connection's ticket through gRPC. That proves that
// the caller may use the gRPC socket, and that both sockets lead to this server.
#pragma once

#include <mutex>
#include <set>
#include <string>

#include "server/frontends/call.h"

namespace aftermath::server::direct {

// Thread-safe.
class Tickets {
 public:
  std::string Issue();
  // Returns whether the ticket was still waiting to be shown.
  bool Withdraw(const std::string& ticket);

 private:
  std::mutex mutex_;
  std::set<std::string> waiting_;
};

// The OpenDirect method. The tickets must outlive the routes.
void AddOpenDirect(Routes& routes, Tickets& tickets);

}  // namespace aftermath::server::direct
