// Serves gRPC's calls from one completion queue. The thread that reads a call off its socket also handles it and writes
// the reply, while another goes on polling.
#pragma once

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/server_builder.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <unordered_map>
#include <vector>

#include "server/frontends/call.h"
#include "server/frontends/grpc/poller_gate.h"
#include "server/frontends/grpc/stalled_connections.h"
#include "server/pipeline/pipeline.h"

namespace aftermath::server {

class Dispatcher {
 public:
  // Registers with the builder, whose server must be shut down before the dispatcher is destroyed.
  // Messages that are still arriving are refused while the heap has grown by more than `max_heap_growth`.
  Dispatcher(grpc::ServerBuilder& builder, Pipeline& pipeline, Routes routes, size_t max_heap_growth);
  Dispatcher(const Dispatcher&) = delete;
  Dispatcher& operator=(const Dispatcher&) = delete;
  ~Dispatcher();

  // Call it once the server is built. Every thread runs `prepare_thread` before any serves, and before this returns.
  void Start(int threads, const std::function<void()>& prepare_thread);

  // Passes an event to the handler of every open call.
  void NotifyCalls(void (Handler::*event)());
  // From here on, closes connections whose callers have stopped reading, whether or not a transfer is overdue.
  void CloseStalledConnections();
  // Call it once the server is shut down. Waits for the last call to be destroyed, and stops the threads.
  void Stop();

 private:
  class GrpcCall;
  using Calls = std::vector<std::shared_ptr<GrpcCall>>;

  void AwaitCall();
  void Poll();
  void WatchOftenIfCallsOverlap();
  void WatchTransfers();
  Clock::time_point CancelStalledCalls();
  void ShedArrivingRequests();
  Calls LiveCalls();

  Pipeline& pipeline_;
  const Routes routes_;
  const Clock::duration transfer_timeout_;
  const size_t max_heap_bytes_;
  grpc::AsyncGenericService service_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  PollerGate gate_;
  StalledConnections stalled_connections_;
  int64_t page_faults_ = 0;
  std::atomic<bool> drain_timed_out_ = false;

  std::mutex mutex_;
  std::condition_variable no_calls_left_;
  std::unordered_map<const GrpcCall*, std::weak_ptr<GrpcCall>> calls_;  // Includes those not yet arrived.
  std::condition_variable watch_needed_;
  bool watching_often_ = false;
  bool stopped_ = false;

  std::vector<std::jthread> threads_;
};

}  // namespace aftermath::server
