// grpc.health.v1. gRPC's own implementation would start more threads that poll the sockets, and a call that one of them
// picks up has to be handed to ours.

#include <algorithm>
#include <atomic>

#include "grpc/health/v1/health.pb.h"
#include "server/rpc/messages.h"
#include "server/services/services.h"

namespace aftermath::server {
namespace {

using grpc::health::v1::HealthCheckResponse;
using Services = std::vector<std::string>;

bool AsksForKnownService(const grpc::ByteBuffer& message, const Services& services) {
  grpc::health::v1::HealthCheckRequest request;
  Parse(message, request);
  return request.service().empty() || std::ranges::find(services, request.service()) != services.end();
}

grpc::ByteBuffer Response(HealthCheckResponse::ServingStatus status) {
  HealthCheckResponse response;
  response.set_status(status);
  return Serialize(response);
}

class CheckCall final : public Handler {
 public:
  CheckCall(Call& call, const Services& services) : Handler(call), services_(services) {}

  void OnMessage(grpc::ByteBuffer& message) override {
    if (!AsksForKnownService(message, services_)) return call().Finish({grpc::NOT_FOUND, "there is no such service"});
    call().Reply(Response(call().ready() ? HealthCheckResponse::SERVING : HealthCheckResponse::NOT_SERVING));
  }

 private:
  const Services& services_;
};

// The status changes once, when the server is told to stop, and the call ends with that news.
class WatchCall final : public Handler {
 public:
  WatchCall(Call& call, const Services& services) : Handler(call), services_(services) {}

  void OnMessage(grpc::ByteBuffer& message) override {
    const bool known = AsksForKnownService(message, services_);
    if (!call().ready()) return call().Reply(Response(HealthCheckResponse::NOT_SERVING));
    call().Write(Response(known ? HealthCheckResponse::SERVING : HealthCheckResponse::SERVICE_UNKNOWN));
  }

  void OnWritten() override {
    waiting_ = true;
    if (!call().ready()) OnUnready();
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
  check = {[services](Call& call) { return std::make_unique<CheckCall>(call, services); }};
  watch = {[services](Call& call) { return std::make_unique<WatchCall>(call, services); }};
}

}  // namespace aftermath::server
