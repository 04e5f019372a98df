#include "client/client.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "aftermath/v1/service.pb.h"
#include "client/connection.h"
#include "client/region.h"
#include "client/shrink.h"
#include "grpc/health/v1/health.pb.h"
#include "proto/wire/schema.h"

namespace aftermath::client {
namespace {

using google::protobuf::Message;
using std::chrono::milliseconds;

// Takes a serialised request to the server, and fills in the response.
using Send = std::function<void(const std::vector<Piece>& request, Message& response)>;

// Registers again the regions that a server took with it when it stopped. Returns whether there were any.
bool RenewRegions(const Request& request, const Deadline& deadline) {
  bool renewed = false;
  const auto renew = [&](const Tensor* tensor) {
    if (tensor != nullptr && tensor->region()) renewed |= tensor->region()->Renew(deadline);
  };
  for (const auto& [name, value] : request.values()) renew(std::get_if<Tensor>(&value));
  for (const auto& [name, buffer] : request.outputs()) renew(&buffer);
  return renewed;
}

Outputs Run(const Request& request, bool shrink, const Deadline& deadline, const Send& send) {
  const google::protobuf::MethodDescriptor& method = FindMethod(request.name());
  const std::shared_ptr<Message> response = NewMessage(*method.output_type());
  const std::optional<Request> thinned = shrink ? WithFewerAnchors(request) : std::nullopt;
  const std::vector<Piece> pieces = Encode(method, thinned ? *thinned : request, shrink);
  try {
    send(pieces, *response);
  } catch (const Error& error) {
    const bool refused = error.status() == Status::kInvalidArgument || error.status() == Status::kResourceExhausted;
    // A refusal should speak of the head that the caller passed, so the server gets to see that.
    if (!refused || (!RenewRegions(request, deadline) && !thinned)) throw;
    send(Encode(method, request, shrink), *response);
  }
  return Decode(response, request);
}

}  // namespace

Client::Client(std::string_view address, const Options& options)
    : options_(options), connection_(std::make_shared<const Connection>(address, options)) {
  if (!options.shared_memory) return;
  if (!connection_->address().is_unix()) {
    throw Error(Status::kPermissionDenied,
                fmt::format("shared_memory: got the address {}; expected unix:PATH", address));
  }
  region_connection_ = std::make_shared<const Connection>(address, options);
}

Outputs Client::Call(const Request& request, std::optional<milliseconds> timeout) const {
  const Deadline deadline(timeout.value_or(options_.timeout));
  return Run(request, options_.shrink, deadline, [&](const std::vector<Piece>& pieces, Message& response) {
    connection_->Call(wire::MethodPath(FindMethod(request.name())), pieces, deadline, response);
  });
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
  return {info.version(),
          info.device(),
          info.device_name(),
          {info.operators().begin(), info.operators().end()},
          {info.limits().begin(), info.limits().end()},
          {info.requests().begin(), info.requests().end()},
          info.regions()};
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
  return Run(request, client_.options_.shrink, deadline, [&](const std::vector<Piece>& pieces, Message& response) {
    if (!call_) call_ = std::make_unique<OpenCall>(connection, path);
    v1::StreamResponse reply;
    grpc::Status status = call_->Exchange(ForStream(request.name(), pieces), /*is_last=*/false, deadline, reply);
    if (status.ok()) {
      status = {static_cast<grpc::StatusCode>(reply.code()), reply.message()};
    } else {
      call_.reset();
    }
    // gRPC retries only a call of its own.
    if (status.error_code() == grpc::UNAVAILABLE || status.error_code() == grpc::CANCELLED) {
      return connection.Call(wire::MethodPath(FindMethod(request.name())), pieces, deadline, response);
    }
    connection.Check(status, path, deadline);
    if (!response.ParseFromString(reply.response())) throw Error(Status::kInternal, "the response does not parse");
  });
}

}  // namespace aftermath::client
