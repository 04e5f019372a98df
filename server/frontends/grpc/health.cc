// grpc.health.v1. gRPC's own implementation would start more threads that poll the sockets, and a call that one of them
// picks up has to be handed to ours.

#include <algorithm>
#include <atomic>

#include "grpc/health/v1/health.pb.h"
#include "server/frontends/codec/messages.h"
#include "server/frontends/grpc/standard_services.h"

namespace aftermath::server {
namespace {

using grpc::health::v1::HealthCheckResponse;
using Services = std::vector<std::string>;

bool AsksForKnownService(const ReceivedMessage& message, const Services& services) {
  grpc::health::v1::HealthCheckRequest request;
  Parse(message, request);
  return request.service().empty() || std::ranges::find(services, request.service()) != services.end();
}

OutgoingMessage Response(HealthCheckResponse::ServingStatus status) {
  HealthCheckResponse response;
  response.set_status(status);
  return Serialize(response);
}

void Check(const Services& services, const ReceivedMessage& message, Call& call) {
  if (!AsksForKnownService(message, services)) return call.Finish({StatusCode::kNotFound, "there is no such service"});
  call.Reply(Response(call.admission().ready() ? HealthCheckResponse::SERVING : HealthCheckResponse::NOT_SERVING));
}

// The status changes once, when the server is told to stop, and the call ends with that message.
class WatchHandler final : public Handler {
 public:
  WatchHandler(Call& call, const Services& services) : Handler(call), services_(services) {}

  void OnMessage(ReceivedMessage& message) override {
    const bool known = AsksForKnownService(message, services_);
    if (!call().admission().ready()) return call().Reply(Response(HealthCheckResponse::NOT_SERVING));
    call().Write(Response(known ? HealthCheckResponse::SERVING : HealthCheckResponse::SERVICE_UNKNOWN));
  }

  void OnWritten() override {
    waiting_ = true;
    if (!call().admission().ready()) OnUnready();
  }

  void OnUnready() override {
    if (waiting_.exchange(false)) call().Reply(Response(HealthCheckResponse::NOT_SERVING));
  }

 private:
  const Services& services_;
  std::atomic<bool> waiting_ = false;
};

}  // namespace

void AddHealth(Routes& routes) {
  Route& check = routes["/grpc.health.v1.Health/Check"];
  Route& watch = routes["/grpc.health.v1.Health/Watch"];
  const Services services = ServiceNames(routes);
  check = SimpleRoute(std::bind_front(Check, services));
  watch = {[services](Call& call) { return std::make_unique<WatchHandler>(call, services); }};
}

}  // namespace aftermath::server
