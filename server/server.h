#pragma once

#include <memory>
#include <vector>

#include "server/frontends/call.h"
#include "server/frontends/direct/tickets.h"
#include "server/frontends/frontend.h"
#include "server/pipeline/pipeline.h"

namespace aftermath::server {

// The methods of both protocols, which any transport can serve.
Routes ProtocolRoutes(Pipeline& pipeline);
// The methods that direct calls may name: the typed API's operators.
Routes DirectRoutes(Pipeline& pipeline);

// The pipeline and its front ends. Serves from its construction until Stop. The configuration and the back end must
// outlive it.
class Server {
 public:
  // Throws if it cannot listen on every address, or the presets have a mistake.
  Server(const Config& config, const Backend& backend);

  // With the ports that were picked.
  [[nodiscard]] const std::vector<wire::Address>& addresses() const { return addresses_; }
  [[nodiscard]] const Pipeline& pipeline() const { return pipeline_; }

  // Fails health checks from here on, but goes on serving.
  void MarkUnready();
  // Closes the listeners, sends clients elsewhere, and finishes the requests that it has accepted within the drain
  // timeout. Must come before the destructor.
  void Stop();

 private:
  Pipeline pipeline_;
  std::vector<wire::Address> addresses_;
  direct::Tickets tickets_;
  std::vector<std::unique_ptr<Frontend>> frontends_;
};

}  // namespace aftermath::server
