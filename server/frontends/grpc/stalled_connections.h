#pragma once

#include <sys/types.h>

#include <map>

#include "server/base/call_context.h"

namespace aftermath::server {

// gRPC cannot take back a write that waits for room in a socket, even to cancel its call or to shut down. So a caller
// that stops reading would keep its replies for ever, and gRPC has no way to close, or even name, its connection.
class StalledConnections {
 public:
  // Shuts down each of the process's accepted sockets that has stayed full, with the same number of bytes, at every
  // call in the last second. Call it often.
  void Sweep();
  // Call it when the sweeps pause, so that the next one starts afresh.
  void Forget() { full_.clear(); }

 private:
  struct Backlog {
    int bytes;
    Clock::time_point since;
  };

  std::map<ino_t, Backlog> full_;
};

}  // namespace aftermath::server
