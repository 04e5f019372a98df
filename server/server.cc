#include "server/server.h"

#include <utility>

#include "server/frontends/direct/direct_frontend.h"
#include "server/frontends/grpc/grpc_frontend.h"
#include "server/frontends/open_inference/service.h"
#include "server/frontends/typed/service.h"
#include "server/monitoring/log.h"

namespace aftermath::server {

Routes ProtocolRoutes(Pipeline& pipeline) {
  Routes routes;
  typed::AddService(routes, pipeline);
  open_inference::AddService(routes, pipeline);
  return routes;
}

Routes DirectRoutes(Pipeline& pipeline) {
  Routes routes;
  typed::AddOperators(routes, pipeline);
  return routes;
}

Server::Server(const Config& config, const Backend& backend) : pipeline_(config, backend), addresses_(config.listen) {
  Routes routes = ProtocolRoutes(pipeline_);
  direct::AddOpenDirect(routes, tickets_);
  frontends_.push_back(StartGrpcFrontend(pipeline_, std::move(routes), addresses_));
  // Direct calls stop first, because a gRPC call that unregisters a region waits for the requests that use it.
  frontends_.insert(frontends_.begin(), direct::StartFrontend(pipeline_, DirectRoutes(pipeline_), tickets_));
}

void Server::MarkUnready() {
  pipeline_.admission.MarkUnready();
  for (const auto& frontend : frontends_) frontend->OnUnready();
}

void Server::Stop() {
  MarkUnready();
  pipeline_.admission.BeginDrain();
  for (const auto& frontend : frontends_) frontend->BeginStop();
  const bool drained = pipeline_.admission.WaitUntilIdle(std::chrono::milliseconds(pipeline_.config.drain_timeout_ms));
  if (!drained) Log(LogLevel::kWarning, "cancelling the requests that outlasted --drain-timeout-ms");
  for (const auto& frontend : frontends_) frontend->FinishStop(drained);
}

}  // namespace aftermath::server
