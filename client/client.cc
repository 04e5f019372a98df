#include "client/client.h"

#include <fmt/format.h>

#include "aftermath/v1/service.pb.h"
#include "client/connection.h"
#include "client/direct_calls.h"
#include "client/fork.h"
#include "client/operator_call.h"
#include "client/region.h"
#include "grpc/health/v1/health.pb.h"
#include "proto/wire/schema.h"

namespace aftermath::client {

using google::protobuf::Message;
using google::protobuf::MethodDescriptor;
using std::chrono::milliseconds;

Client::Client(std::string_view address, const Options& options)
    : options_(options), connection_(OwnUnlessForked(new Connection(address, options))) {
  if (options.direct && connection_->address().is_unix()) direct_calls_ = OwnUnlessForked(new DirectCalls(connection_));
  if (!options.shared_memory) return;
  if (!connection_->address().is_unix()) {
    throw Error(Status::kPermissionDenied,
                fmt::format("shared_memory: got the address {}; expected unix:PATH", address));
  }
  region_connection_ = OwnUnlessForked(new Connection(address, options));
}

Outputs Client::Call(const Request& request, std::optional<milliseconds> timeout) const {
  const Deadline deadline(timeout.value_or(options_.timeout));
  const auto unary = [&](const MethodDescriptor& method, const std::vector<Piece>& pieces, Message& response) {
    const std::string path = wire::MethodPath(method);
    if (direct_calls_ && direct_calls_->TryCall(path, pieces, deadline, response)) return;
    connection_->Call(path, pieces, deadline, response);
  };
  return CallOperator(request, options_.shrink, deadline, unary);
}

Buffer Client::Allocate(DType dtype, const Shape& shape) const {
  const size_t bytes = BytesOf(dtype, shape);
  if (!region_connection_ || bytes == 0) {
    const auto memory = std::make_shared<std::vector<std::byte>>(bytes);
    return Buffer(Tensor(dtype, shape, *memory, memory));
  }
  return Buffer(Tensor(dtype, shape, Region::OnHost(region_connection_, bytes, Deadline(options_.timeout))));
}

Buffer Client::ShareGpuMemory(DType dtype, const Shape& shape, void* address, std::shared_ptr<const void> owner) const {
  if (!region_connection_) throw Error(Status::kPermissionDenied, "sharing GPU memory needs Options::shared_memory");
  const std::span memory(static_cast<std::byte*>(address), BytesOf(dtype, shape));
  if (memory.empty()) return Allocate(dtype, shape);
  return Buffer(
      Tensor(dtype, shape, Region::OnGpu(region_connection_, memory, std::move(owner), Deadline(options_.timeout))));
}

ServerInfo Client::Info() const {
  v1::InfoResponse info;
  connection_->Call(PathOf("Info"), {}, Deadline(options_.timeout), info);
  std::map<std::string, Preset> presets;
  for (const auto& [name, preset] : info.presets()) {
    presets[name] = {preset.op(), {preset.parameters().begin(), preset.parameters().end()}};
  }
  return {info.version(),
          info.device(),
          info.device_name(),
          {info.operators().begin(), info.operators().end()},
          {info.limits().begin(), info.limits().end()},
          {info.requests().begin(), info.requests().end()},
          info.regions(),
          presets};
}

bool Client::Serving() const {
  grpc::health::v1::HealthCheckResponse health;
  connection_->Call("/grpc.health.v1.Health/Check", {}, Deadline(options_.timeout), health);
  return health.status() == grpc::health::v1::HealthCheckResponse::SERVING;
}

Stream::Stream(Client client) : client_(std::move(client)) {}
Stream::Stream(Stream&&) noexcept = default;
Stream::~Stream() = default;

Outputs Stream::Call(const Request& request, std::optional<milliseconds> timeout) {
  static const std::string path = PathOf("Stream");
  const Connection& connection = *client_.connection_;
  const Deadline deadline(timeout.value_or(client_.options_.timeout));
  const auto streamed = [&](const MethodDescriptor& method, const std::vector<Piece>& pieces, Message& response) {
    DirectCalls* const direct_calls = client_.direct_calls_.get();
    if (direct_calls != nullptr && direct_calls->TryCall(wire::MethodPath(method), pieces, deadline, response)) return;
    if (!call_) call_ = connection.Open(path);
    v1::StreamResponse reply;
    grpc::Status status = call_->RoundTrip(ForStream(request.name(), pieces), /*is_last=*/false, deadline, reply);
    if (status.ok()) {
      status = {static_cast<grpc::StatusCode>(reply.code()), reply.message()};
    } else {
      call_.reset();
    }
    // gRPC does not retry a message on a stream, so the request goes again as a call of its own.
    if (status.error_code() == grpc::UNAVAILABLE || status.error_code() == grpc::CANCELLED) {
      return connection.Call(wire::MethodPath(method), pieces, deadline, response);
    }
    connection.Check(status, path, deadline);
    if (!response.ParseFromString(reply.response())) throw Error(Status::kInternal, "the response does not parse");
  };
  return CallOperator(request, client_.options_.shrink, deadline, streamed);
}

}  // namespace aftermath::client
