#include "server/frontends/direct/direct_frontend.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <list>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "server/base/process_limits.h"
#include "server/frontends/direct/connection.h"
#include "server/frontends/direct/listener.h"
#include "server/monitoring/log.h"

namespace aftermath::server::direct {
namespace {

// Under a limit on the process's memory, gRPC's messages get half of what is left. Arriving direct requests get this
// part of it, and so do the stacks of the connections' threads.
constexpr int kMemoryShare = 8;

size_t MaxConnections(const Config& config) {
  const int64_t stacks = AllocatableBytes(0) / kMemoryShare / ThreadStackBytes();
  return std::min({config.max_direct_connections, config.max_connections, stacks});
}

// One thread accepts connections and notices callers who hang up, and each connection has a thread of its own.
class DirectFrontend final : public Frontend {
 public:
  DirectFrontend(Pipeline& pipeline, Routes routes, Tickets& tickets)
      : service_(pipeline, std::move(routes), tickets,
                 std::min(pipeline.config.max_held_bytes, AllocatableBytes(0) / kMemoryShare)),
        max_connections_(MaxConnections(pipeline.config)) {
    if (!wake_up_) throw std::system_error(errno, std::generic_category(), "eventfd");
    for (const wire::Address& address : pipeline.config.listen) {
      try {
        if (address.is_unix() && max_connections_ > 0) listeners_.emplace_back(address);
      } catch (const std::runtime_error& error) {
        Log(LogLevel::kWarning, "every call to {} will go through gRPC: {}", address.ToString(), error.what());
      }
    }
    if (!listeners_.empty()) watcher_ = std::jthread([this] { Watch(); });
  }

  void OnUnready() override {}

  void BeginStop() override {
    const std::scoped_lock lock(mutex_);
    listeners_.clear();
    for (Served& served : served_) served.connection.HangUpIfIdle();
    WakeWatcher();
  }

  void FinishStop(bool /*drained*/) override {
    std::unique_lock lock(mutex_);
    for (Served& served : served_) served.connection.Abort();
    lock.unlock();
    if (watcher_.joinable()) watcher_.join();
  }

 private:
  struct Served {
    Served(Service& service, wire::FileDescriptor descriptor)
        : connection(service, wire::UnixSocket(std::move(descriptor))) {}

    Connection connection;
    bool hung_up = false;
    std::atomic<bool> finished = false;
    std::jthread thread;
  };

  void WakeWatcher() const { eventfd_write(wake_up_.get(), 1); }

  // Returns once the server has stopped listening and the last connection has ended.
  void Watch() {
    std::unique_lock lock(mutex_);
    while (!listeners_.empty() || !served_.empty()) {
      // With no events asked for, poll reports only a hang-up, so calls do not wake this thread.
      std::vector<pollfd> watched;
      for (const Served& served : served_) {
        watched.push_back({served.hung_up ? -1 : served.connection.descriptor(), 0, 0});
      }
      for (const Listener& listener : listeners_) watched.push_back({listener.descriptor(), POLLIN, 0});
      watched.push_back({wake_up_.get(), POLLIN, 0});
      lock.unlock();
      poll(watched.data(), watched.size(), -1);
      eventfd_t ignored = 0;
      eventfd_read(wake_up_.get(), &ignored);
      lock.lock();

      for (auto polled = watched.begin(); Served& served : served_) {
        if ((polled++)->revents == 0) continue;
        served.hung_up = true;
        served.connection.Abort();
      }
      served_.remove_if([](const Served& served) { return served.finished.load(); });
      for (const Listener& listener : listeners_) Accept(listener);
    }
  }

  // A connection that is not served is closed at once, and its caller goes through gRPC.
  void Accept(const Listener& listener) try {
    wire::FileDescriptor descriptor(accept4(listener.descriptor(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    // Out of descriptors or memory, the listener stays readable, and the watcher would spin.
    if (!descriptor && errno != EAGAIN) std::this_thread::sleep_for(std::chrono::milliseconds(10));
    if (!descriptor || served_.size() >= max_connections_ || !listener.MatchesGrpcSocket()) return;
    std::list<Served> accepted;
    Served& served = accepted.emplace_back(service_, std::move(descriptor));
    served.thread = std::jthread([this, &served] {
      Serve(served.connection);
      served.finished = true;
      WakeWatcher();
    });
    served_.splice(served_.end(), accepted);
  } catch (const std::exception& error) {
    Log(LogLevel::kWarning, "cannot serve a direct connection: {}", error.what());
  }

  void Serve(Connection& connection) const try {
    service_.pipeline.executor.AttachThread();
    connection.Serve();
  } catch (const std::exception& error) {
    Log(LogLevel::kWarning, "a direct connection failed: {}", error.what());
  }

  Service service_;
  const size_t max_connections_;
  const wire::FileDescriptor wake_up_{eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)};
  std::mutex mutex_;
  std::list<Listener> listeners_;
  std::list<Served> served_;  // Only the watcher adds and removes them.
  std::jthread watcher_;
};

}  // namespace

std::unique_ptr<Frontend> StartFrontend(Pipeline& pipeline, Routes routes, Tickets& tickets) {
  return std::make_unique<DirectFrontend>(pipeline, std::move(routes), tickets);
}

}  // namespace aftermath::server::direct
