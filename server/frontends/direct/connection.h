// One direct connection. A single thread reads each request, runs it if a slot is free, and writes its reply.
#pragma once

#include <mutex>

#include "proto/wire/arrival_poller.h"
#include "proto/wire/direct.h"
#include "proto/wire/unix_socket.h"
#include "server/frontends/direct/direct_call.h"
#include "server/frontends/direct/tickets.h"
#include "server/pipeline/pipeline.h"

namespace aftermath::server::direct {

// What the connections share. It must outlive them.
struct Service {
  // Requests that are still arriving may take `arriving_bytes` in all.
  Service(Pipeline& pipeline, Routes routes, Tickets& tickets, int64_t arriving_bytes);

  Pipeline& pipeline;
  const Routes routes;
  Tickets& tickets;
  // Apart from the pipeline's count, so that callers who stall cannot take the room of requests that have arrived.
  HeldBytes arriving;
  wire::PollingCores polling_cores;
};

class Connection {
 public:
  Connection(Service& service, wire::UnixSocket socket);

  // Returns when the caller hangs up, stalls or sends what is no request, or the server drains. No call is left then.
  void Serve();

  // The rest is for any thread.
  [[nodiscard]] int descriptor() const { return socket_.descriptor(); }
  // Ends the connection, and cancels its call.
  void Abort();
  // For a server that has begun to drain: a call that is under way will end the connection itself.
  void HangUpIfIdle();

 private:
  using Transfer = wire::UnixSocket::Transfer;

  bool AwaitAdmission();
  Transfer ServeCall();
  Transfer ReceiveAndDeliver(DirectCall& call, size_t bytes, Clock::time_point due);
  [[nodiscard]] Transfer Send(const DirectCall::Answer& answer) const;
  void SetCall(DirectCall* call);
  [[nodiscard]] Clock::time_point TransferDue() const;

  Service& service_;
  wire::UnixSocket socket_;
  wire::ArrivalPoller<> poller_;
  std::mutex mutex_;
  DirectCall* call_ = nullptr;
  bool aborted_ = false;
};

}  // namespace aftermath::server::direct
