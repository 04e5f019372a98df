#include "client/client.h"

#include <fmt/format.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/impl/codegen/proto_utils.h>

#include <algorithm>
#include <climits>

#include "aftermath/v1/service.pb.h"
#include "client/codec.h"
#include "grpc/health/v1/health.pb.h"
#include "proto/wire/schema.h"

namespace aftermath::client {
namespace {

using google::protobuf::Message;
using std::chrono::milliseconds;

// Operators have no side effects, so any call may be repeated. Five attempts are the most that gRPC allows.
constexpr const char* kServiceConfig = R"({
  "loadBalancingConfig": [{"round_robin": {}}],
  "methodConfig": [{
    "name": [{}],
    "retryPolicy": {"maxAttempts": 5, "initialBackoff": "0.01s", "maxBackoff": "1s", "backoffMultiplier": 3,
                    "retryableStatusCodes": ["UNAVAILABLE"]}
  }]
})";

// A longer timeout is as good as none, and could overflow the clock.
constexpr milliseconds kLongestTimeout = std::chrono::years(1);

std::shared_ptr<grpc::Channel> OpenChannel(const wire::Address& address) {
  grpc::ChannelArguments arguments;
  arguments.SetServiceConfigJSON(kServiceConfig);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  // The server limits the size of messages. By default gRPC takes 4 MiB, and retries only calls below 256 KiB.
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_PER_RPC_RETRY_BUFFER_SIZE, INT_MAX);
  // By default a server that comes back can go unnoticed for two minutes.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // A proxy in the environment is meant for the internet, not for the caller's tensors.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  return grpc::CreateCustomChannel(address.ToTarget(), grpc::InsecureChannelCredentials(), arguments);
}

// Shares the pieces' memory with gRPC.
grpc::ByteBuffer ToBuffer(const std::vector<Piece>& pieces) {
  std::vector<grpc::Slice> slices(1);  // A buffer without a slice is no message, not an empty one.
  for (const Piece& piece : pieces) {
    const auto release = [](void* held) { delete static_cast<Piece*>(held); };
    slices.emplace_back(const_cast<std::byte*>(piece.bytes().data()), piece.bytes().size(), release, new Piece(piece));
  }
  return {slices.data(), slices.size()};
}

wire::Address ParseAddress(std::string_view address) try {
  return wire::Address::Parse(address);
} catch (const std::invalid_argument& error) {
  throw Error(Status::kInvalidArgument, error.what());
}

}  // namespace

class Client::Connection {
 public:
  explicit Connection(std::string_view address) : address_(ParseAddress(address)), channel_(OpenChannel(address_)) {}

  void Call(const std::string& path, const std::vector<Piece>& request, const Options& options,
            Message& response) const {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + std::min(options.timeout, kLongestTimeout));
    context.set_wait_for_ready(options.wait_for_server);

    grpc::CompletionQueue queue;
    grpc::Status status;
    const auto call = grpc::TemplatedGenericStub<grpc::ByteBuffer, Message>(channel_).PrepareUnaryCall(
        &context, path, ToBuffer(request), &queue);
    call->StartCall();
    call->Finish(&response, &status, &status);
    void* tag = nullptr;
    bool ok = false;
    queue.Next(&tag, &ok);
    if (!status.ok()) throw Error(static_cast<Status>(status.error_code()), Explain(status, path, options));
  }

 private:
  [[nodiscard]] std::string Explain(const grpc::Status& status, const std::string& path, const Options& options) const {
    const std::string address = address_.ToString();
    const bool timed_out = status.error_code() == grpc::DEADLINE_EXCEEDED;
    const grpc_connectivity_state state = channel_->GetState(/*try_to_connect=*/false);
    if ((timed_out || status.error_code() == grpc::UNAVAILABLE) && state == GRPC_CHANNEL_TRANSIENT_FAILURE) {
      return fmt::format("no server answers at {0}. Start one with: aftermath-server --listen {0}\n({1})", address,
                         status.error_message());
    }
    if (timed_out) {
      return fmt::format("no answer from {} within the timeout of {} s", address, options.timeout.count() / 1e3);
    }
    if (status.error_code() == grpc::UNIMPLEMENTED && status.error_message().empty()) {
      return fmt::format("the server at {} has no method {}", address, path);
    }
    return status.error_message();
  }

  wire::Address address_;
  std::shared_ptr<grpc::Channel> channel_;
};

Client::Client(std::string_view address, const Options& options)
    : options_(options), connection_(std::make_shared<const Connection>(address)) {}

Outputs Client::Call(const Request& request, std::optional<milliseconds> timeout) const {
  const google::protobuf::MethodDescriptor& method = FindMethod(request.name());
  Options options = options_;
  options.timeout = timeout.value_or(options.timeout);
  const std::shared_ptr<Message> response = NewMessage(*method.output_type());
  connection_->Call(wire::MethodPath(method), Encode(method, request), options, *response);
  return Decode(response);
}

ServerInfo Client::Info() const {
  v1::InfoResponse info;
  connection_->Call(wire::MethodPath(*wire::Service().FindMethodByName("Info")), {}, options_, info);
  return {info.version(),
          info.device(),
          info.device_name(),
          {info.operators().begin(), info.operators().end()},
          {info.limits().begin(), info.limits().end()}};
}

bool Client::Serving() const {
  grpc::health::v1::HealthCheckResponse health;
  connection_->Call("/grpc.health.v1.Health/Check", {}, options_, health);
  return health.status() == grpc::health::v1::HealthCheckResponse::SERVING;
}

}  // namespace aftermath::client
