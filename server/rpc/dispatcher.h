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

#include "server/monitoring/metrics.h"
#include "server/rpc/call.h"
#include "server/rpc/frozen_connections.h"
#include "server/rpc/poller_gate.h"

namespace aftermath::server {

class Dispatcher {
 public:
  using Clock = std::chrono::steady_clock;

  // Registers with the builder, whose server must be shut down before the dispatcher is destroyed.
  // Messages that are still arriving are refused while the heap has grown by more than `max_heap_growth`.
  Dispatcher(grpc::ServerBuilder& builder, Routes routes, Metrics& metrics, Clock::duration transfer_timeout,
             size_t max_heap_growth);
  Dispatcher(const Dispatcher&) = delete;
  Dispatcher& operator=(const Dispatcher&) = delete;
  ~Dispatcher();

  // Once the server is built. Every thread runs `prepare_thread` before any serves, and before this returns.
  void Start(int threads, const std::function<void()>& prepare_thread);

  [[nodiscard]] bool ready() const { return ready_; }
  // Changes only what health checks are told.
  void TurnUnready();
  // Refuses new work and waits for what was accepted. Returns whether it all ended within the time.
  bool Drain(Clock::duration timeout);
  // Once the server is shut down: waits for the last call to go, and stops the threads.
  void Stop();

 private:
  class QueuedCall;
  using Calls = std::vector<std::shared_ptr<QueuedCall>>;

  void AwaitCall();
  void Poll();
  void WatchTransfers();
  Clock::time_point CancelStalledCalls();
  void ShedArrivingRequests();
  Calls LiveCalls();

  const Routes routes_;
  Metrics& metrics_;
  const Clock::duration transfer_timeout_;
  const size_t max_heap_bytes_;
  grpc::AsyncGenericService service_;
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  PollerGate gate_;
  FrozenConnections frozen_;
  int64_t page_faults_ = 0;
  std::atomic<bool> ready_ = true;
  std::atomic<bool> draining_ = false;
  std::atomic<bool> drain_timed_out_ = false;

  std::mutex mutex_;
  std::condition_variable stop_progressed_;
  std::unordered_map<const QueuedCall*, std::weak_ptr<QueuedCall>> calls_;  // Those still awaited too.
  int work_calls_ = 0;
  std::condition_variable watch_needed_;
  bool watching_closely_ = false;
  bool stopped_ = false;

  std::vector<std::jthread> threads_;
};

}  // namespace aftermath::server
