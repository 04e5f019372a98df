#include "server/frontends/grpc/grpc_frontend.h"

#include <grpc/grpc.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <sys/stat.h>

#include <algorithm>
#include <future>
#include <stdexcept>

#include "proto/wire/tuning.h"
#include "server/base/listeners.h"
#include "server/base/process_limits.h"
#include "server/frontends/grpc/dispatcher.h"
#include "server/frontends/grpc/standard_services.h"
#include "server/monitoring/log.h"

namespace aftermath::server {
namespace {

using std::chrono::milliseconds;

// Time for clients to take their last replies and disconnect, once the work is done.
constexpr milliseconds kDisconnectGrace(300);
constexpr int kKeepaliveMs = 60'000;
// gRPC drops a client that pings more often than this. The shipped clients ping to notice a dead connection.
constexpr int kMinClientPingIntervalMs = 1'000;
constexpr mode_t kSocketMode = 0660;

void ConfigureTransport(grpc::ServerBuilder& builder, const Config& config, int64_t memory_for_messages) {
  // gRPC's limit is above --max-message-bytes where memory allows, so that the error comes from us and names the flag.
  builder.SetMaxReceiveMessageSize(
      static_cast<int>(std::min<int64_t>({config.max_held_bytes, memory_for_messages, INT32_MAX})));
  // A compressed message would expand a thousandfold before anything counted it.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);

  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  // By name, because older versions of gRPC have no such limit and no macro for it.
  builder.AddChannelArgument("grpc.max_allowed_incoming_connections", static_cast<int>(config.max_connections));
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, static_cast<int>(config.max_streams));
  // Overload protection counts a call until the server has freed it, and so refuses clients that keep to the limit on
  // streams. It is not needed: a call that its client resets leaves the queue at once, and its reading thread frees it.
  builder.AddChannelArgument("grpc.http.overload_protection", 0);
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, static_cast<int>(config.transfer_timeout_ms));
  // Clients look up the name again only when a connection ends. Calls under way keep the old one for as long as they
  // last.
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS, static_cast<int>(config.max_connection_age_ms));
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMs);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, kMinClientPingIntervalMs);
}

// One thread for each slot, and a few more that read, write and answer health checks while all slots are busy.
int DispatcherThreads(const Config& config) {
  return static_cast<int>(config.executor.slots + std::clamp<int64_t>(config.threads / 2, 2, 8));
}

// gRPC crashes if it cannot allocate a buffer for an arriving message, so messages get only half of what is left.
int64_t MemoryForMessages(const Config& config) {
  const int64_t bytes = AllocatableBytes(DispatcherThreads(config)) / 2;
  if (bytes < config.max_message_bytes) {
    Log(LogLevel::kWarning, "the process's memory limit leaves room only for messages of up to {} bytes", bytes);
  }
  return bytes;
}

class GrpcFrontend final : public Frontend {
 public:
  GrpcFrontend(Pipeline& pipeline, Routes routes, std::vector<wire::Address>& addresses) : config_(pipeline.config) {
    AddHealth(routes);
    AddReflection(routes);
    grpc::ServerBuilder builder;
    const int64_t memory_for_messages = MemoryForMessages(config_);
    ConfigureTransport(builder, config_, memory_for_messages);
    dispatcher_.emplace(builder, pipeline, std::move(routes),
                        std::min(2 * config_.max_held_bytes, memory_for_messages));

    const auto plaintext = grpc::InsecureServerCredentials();
    const auto over_tcp = config_.tls.cert.empty() ? plaintext : wire::ServerTls(config_.tls);
    // Through the umask, a socket has its mode from the moment it exists.
    const mode_t usual_umask = umask(ACCESSPERMS & ~kSocketMode);
    for (wire::Address& address : addresses) {
      CheckAvailable(address);
      builder.AddListeningPort(address.ToTarget(), address.is_unix() ? plaintext : over_tcp, &address.port);
    }
    server_ = builder.BuildAndStart();
    umask(usual_umask);
    if (!server_) throw std::runtime_error("cannot listen on every address of --listen; one may be there twice");

    dispatcher_->Start(DispatcherThreads(config_), [&] {
      pipeline.executor.AttachThread();
      pipeline.executor.WarmThread();
      wire::FaultInPages();
    });
  }

  void OnUnready() override { dispatcher_->NotifyCalls(&Handler::OnUnready); }

  // Shutdown begins with GOAWAY. A client whose calls were only refused would go on sending them to this server.
  void BeginStop() override {
    const auto deadline = std::chrono::system_clock::now() + milliseconds(config_.drain_timeout_ms) + kDisconnectGrace;
    shut_down_ = std::async(std::launch::async, [this, deadline] { server_->Shutdown(deadline); });
    dispatcher_->NotifyCalls(&Handler::OnDraining);
  }

  void FinishStop(bool drained) override {
    if (!drained) dispatcher_->CloseStalledConnections();
    // Calls that hold a region open would never end.
    if (shut_down_.wait_for(kDisconnectGrace) == std::future_status::timeout) {
      grpc_server_cancel_all_calls(server_->c_server());
    }
    shut_down_.wait();
    dispatcher_->Stop();
  }

 private:
  const Config& config_;
  std::optional<Dispatcher> dispatcher_;
  std::unique_ptr<grpc::Server> server_;
  std::future<void> shut_down_;
};

}  // namespace

std::unique_ptr<Frontend> StartGrpcFrontend(Pipeline& pipeline, Routes routes, std::vector<wire::Address>& addresses) {
  return std::make_unique<GrpcFrontend>(pipeline, std::move(routes), addresses);
}

}  // namespace aftermath::server
