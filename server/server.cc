#include "server/server.h"

#include <grpc/grpc.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <sys/stat.h>

#include <algorithm>
#include <future>
#include <stdexcept>

#include "proto/wire/tuning.h"
#include "server/log.h"
#include "server/oip/service.h"
#include "server/rpc/dispatcher.h"
#include "server/rpc/listeners.h"
#include "server/services/services.h"

namespace aftermath::server {
namespace {

using std::chrono::milliseconds;

// For clients to take their last replies and hang up, once the work is done.
constexpr milliseconds kGoodbyeTime(300);
constexpr int kKeepaliveMs = 60'000;
constexpr int kShortestClientPingMs = 5'000;
constexpr mode_t kSocketMode = 0660;

bool UsesGpu(const Backend& backend) { return backend.executor->target().device == Device::kCuda; }

Routes MakeRoutes(const Resources& resources, const Backend& backend) {
  Routes routes;
  AddOperators(routes, resources);
  AddRegions(routes, resources.regions);
  AddInfo(routes, resources, backend);
  oip::AddService(routes, resources);
  AddHealth(routes);
  AddReflection(routes);
  return routes;
}

void ConfigureTransport(grpc::ServerBuilder& builder, const Config& config) {
  // gRPC's limit is a second line, behind ours, whose error names the flag.
  builder.SetMaxReceiveMessageSize(static_cast<int>(std::min<int64_t>(config.max_held_bytes, INT32_MAX)));
  // A compressed message would expand a thousandfold before anything counted it.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);

  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  // By name, because older versions of gRPC have no such limit and no macro for it.
  builder.AddChannelArgument("grpc.max_allowed_incoming_connections", static_cast<int>(config.max_connections));
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, static_cast<int>(config.max_streams));
  // It counts a call until the server has freed it, and so refuses clients that keep to that limit. Calls that their
  // clients reset cannot pile up here: they leave the queue at once, and the threads that read also free them.
  builder.AddChannelArgument("grpc.http.overload_protection", 0);
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, static_cast<int>(config.transfer_timeout_ms));
  // Clients look up the name again only when a connection ends. Calls under way keep the old one for as long as they
  // last.
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS, static_cast<int>(config.max_connection_age_ms));
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, kShortestClientPingMs);
}

// As many as can be busy in slots, and others that go on reading, writing and answering health checks meanwhile.
int DispatcherThreads(const Config& config) {
  return static_cast<int>(config.executor.slots + std::clamp<int64_t>(config.threads / 2, 2, 8));
}

}  // namespace

Server::Server(const Config& config, const Backend& backend)
    : config_(config),
      models_(config),
      held_(config.max_held_bytes),
      regions_(config, UsesGpu(backend) ? std::optional(config.gpu) : std::nullopt),
      router_(backend.executor->target().device, UsesGpu(backend) && !config.device),
      metrics_(config, backend),
      resources_{config, models_, *backend.executor, router_, held_, regions_, metrics_},
      addresses_(config.listen) {
  grpc::ServerBuilder builder;
  ConfigureTransport(builder, config);
  dispatcher_ = std::make_unique<Dispatcher>(builder, MakeRoutes(resources_, backend), metrics_,
                                             milliseconds(config.transfer_timeout_ms), 2 * config.max_held_bytes);

  const auto plaintext = grpc::InsecureServerCredentials();
  const auto over_tcp = config.tls.cert.empty() ? plaintext : wire::ServerTls(config.tls);
  // Through the umask, a socket has its mode from the moment it exists.
  const mode_t usual_umask = umask(ACCESSPERMS & ~kSocketMode);
  for (wire::Address& address : addresses_) {
    CheckAvailable(address);
    builder.AddListeningPort(address.ToTarget(), address.is_unix() ? plaintext : over_tcp, &address.port);
  }
  server_ = builder.BuildAndStart();
  umask(usual_umask);
  if (!server_) throw std::runtime_error("cannot listen on every address of --listen; one may be there twice");

  dispatcher_->Start(DispatcherThreads(config), [&] {
    backend.executor->AttachThread();
    wire::FaultInPages();
  });
}

Server::~Server() = default;

bool Server::ready() const { return dispatcher_->ready(); }

std::string Server::RenderMetrics() const {
  return metrics_.Render({ready(), resources_.executor.load(), held_.bytes(), regions_.mapped()});
}

void Server::TurnUnready() { dispatcher_->TurnUnready(); }

void Server::Stop() {
  TurnUnready();
  const milliseconds timeout(config_.drain_timeout_ms);
  // Shutting down begins with GOAWAY. Clients that were only refused would go on giving this server its turn.
  const auto closed = std::async(std::launch::async,
                                 [&] { server_->Shutdown(std::chrono::system_clock::now() + timeout + kGoodbyeTime); });
  if (!dispatcher_->Drain(timeout)) {
    Log(LogLevel::kWarning, "cancelling the requests that outlasted --drain-timeout-ms");
  }
  // Calls that hold a region open would never end.
  if (closed.wait_for(kGoodbyeTime) == std::future_status::timeout) grpc_server_cancel_all_calls(server_->c_server());
  closed.wait();
  dispatcher_->Stop();
}

}  // namespace aftermath::server
