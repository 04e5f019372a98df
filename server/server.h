#pragma once

#include <memory>
#include <string>
#include <vector>

#include "server/backend.h"
#include "server/config.h"
#include "server/services/exchange.h"

namespace grpc {
class Server;
}

namespace aftermath::server {

class Dispatcher;

// Serves from its construction until Stop. The configuration and the back end must outlive it.
class Server {
 public:
  // Throws if it cannot listen on every address, or the presets have a mistake.
  Server(const Config& config, const Backend& backend);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  // Only after Stop.
  ~Server();

  // With the ports that were picked.
  [[nodiscard]] const std::vector<wire::Address>& addresses() const { return addresses_; }
  [[nodiscard]] bool ready() const;
  [[nodiscard]] std::string RenderMetrics() const;

  // Fails health checks from now on, but goes on serving.
  void TurnUnready();
  // Closes the listeners, sends clients elsewhere, and finishes the requests that it has accepted within the drain
  // timeout.
  void Stop();

 private:
  const Config& config_;
  const Models models_;
  HeldBytes held_;
  RegionRegistry regions_;
  Router router_;
  Metrics metrics_;
  const Resources resources_;
  std::vector<wire::Address> addresses_;
  std::unique_ptr<Dispatcher> dispatcher_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace aftermath::server
