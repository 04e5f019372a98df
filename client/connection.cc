#include "client/connection.h"

#include <fmt/format.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/impl/codegen/proto_utils.h>

#include <algorithm>
#include <climits>
#include <regex>

#include "client/error.h"
#include "client/fork.h"
#include "proto/wire/direct.h"
#include "proto/wire/schema.h"
#include "proto/wire/tls.h"

namespace aftermath::client {
namespace {

using google::protobuf::Message;
using std::chrono::milliseconds;
using std::chrono::system_clock;
using Stub = grpc::TemplatedGenericStub<grpc::ByteBuffer, Message>;

// Operators have no side effects, so any call may be repeated. Five attempts are the most that gRPC allows.
// gRPC answers CANCELLED to one that crosses a stopping server's GOAWAY; the caller's own cancelling is never retried.
constexpr const char* kServiceConfig = R"({
  "loadBalancingConfig": [{"round_robin": {}}],
  "methodConfig": [{
    "name": [{}],
    "retryPolicy": {"maxAttempts": 5, "initialBackoff": "0.01s", "maxBackoff": "1s", "backoffMultiplier": 3,
                    "retryableStatusCodes": ["UNAVAILABLE", "CANCELLED"]}
  }]
})";

// A longer timeout is as good as none, and could overflow the clock.
constexpr milliseconds kLongestTimeout = std::chrono::years(1);

// A connection that has silently stopped is dropped within twice this. The server allows a ping every 5 s.
constexpr int kKeepaliveMilliseconds = 8000;

wire::TlsFiles FilesOf(const Tls& tls) { return {tls.ca, tls.cert, tls.key}; }

std::shared_ptr<grpc::Channel> OpenChannel(const wire::Address& address, const std::optional<Tls>& tls) {
  grpc::ChannelArguments arguments;
  arguments.SetServiceConfigJSON(kServiceConfig);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  // The server limits the size of messages. By default gRPC takes 4 MiB, and retries only calls below 256 KiB.
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_PER_RPC_RETRY_BUFFER_SIZE, INT_MAX);
  // By default a server that comes back can go unnoticed for two minutes.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // By default the addresses of servers that replace it can go unnoticed for 30 s.
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMilliseconds);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveMilliseconds);
  arguments.SetInt("grpc.http2.ping_timeout_ms", kKeepaliveMilliseconds);  // Newer versions of gRPC obey only this.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // A proxy in the environment is meant for the internet, not for the caller's tensors.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  if (tls && !tls->server_name.empty()) arguments.SetSslTargetNameOverride(tls->server_name);
  return grpc::CreateCustomChannel(
      address.ToTarget(), tls ? wire::ClientTls(FilesOf(*tls)) : grpc::InsecureChannelCredentials(), arguments);
}

// `cause` is gRPC's account of why it has no connection.
std::string ExplainNoConnection(const wire::Address& address, const std::string& cause) {
  // These words mean that something did answer, but TLS failed or only one end speaks it.
  const std::regex no_handshake("handshake|verification|socket closed|reset by peer|broken pipe", std::regex::icase);
  if (!address.is_unix() && std::regex_search(cause, no_handshake)) {
    return fmt::format("the handshake with {} failed. Check the TLS settings of both ends\n({})", address.ToString(),
                       cause);
  }
  return fmt::format("no server answers at {0}. Start one with: aftermath-server --listen {0}\n({1})",
                     address.ToString(), cause);
}

// Shares the pieces' memory with gRPC.
grpc::ByteBuffer ToBuffer(const std::vector<Piece>& pieces) {
  std::vector<grpc::Slice> slices(1);  // gRPC needs at least one slice to send an empty message.
  for (const Piece& piece : pieces) {
    const auto release = [](void* held) { delete static_cast<Piece*>(held); };
    slices.emplace_back(const_cast<std::byte*>(piece.bytes().data()), piece.bytes().size(), release, new Piece(piece));
  }
  return {slices.data(), slices.size()};
}

}  // namespace

Deadline::Deadline(milliseconds allowed)
    : timeout(allowed), end(system_clock::now() + std::min(allowed, kLongestTimeout)) {}

std::string PathOf(const std::string& method) { return wire::MethodPath(*wire::Service().FindMethodByName(method)); }

Connection::Connection(std::string_view address, Options options) try
    : address_(wire::Address::Parse(address)), options_(std::move(options)) {
  if (address_.is_unix()) options_.tls.reset();
  if (options_.tls) FilesOf(*options_.tls).Check();
} catch (const std::invalid_argument& error) {
  throw Error(Status::kInvalidArgument, error.what());
}

const std::shared_ptr<grpc::Channel>& Connection::channel() const {
  BeginUsingGrpc();
  std::call_once(opened_, [&] { channel_ = OpenChannel(address_, options_.tls); });
  return channel_;
}

bool Connection::is_connected() const { return channel()->GetState(/*try_to_connect=*/false) == GRPC_CHANNEL_READY; }

// gRPC aborts the process over a header with a control character, and the text may have come from outside.
std::string Connection::TraceParent() const {
  std::string header = options_.traceparent ? options_.traceparent() : "";
  const bool printable = std::ranges::all_of(header, [](char letter) { return letter >= ' ' && letter <= '~'; });
  return printable && header.size() <= wire::kMaxDirectTextBytes ? header : "";
}

std::shared_ptr<StreamingCall> Connection::Open(const std::string& path) const {
  BeginUsingGrpc();
  return OwnUnlessForked(new StreamingCall(*this, path));
}

void Connection::Call(const std::string& path, const std::vector<Piece>& request, const Deadline& deadline,
                      Message& response) const {
  Stub stub(channel());
  grpc::ClientContext context;
  context.set_deadline(deadline.end);
  context.set_wait_for_ready(options_.wait_for_server);
  if (const std::string header = TraceParent(); !header.empty()) context.AddMetadata("traceparent", header);

  grpc::CompletionQueue queue;
  grpc::Status status;
  const auto call = stub.PrepareUnaryCall(&context, path, ToBuffer(request), &queue);
  call->StartCall();
  call->Finish(&response, &status, &status);
  Await(queue, system_clock::time_point::max());
  Check(status, path, deadline);
}

std::optional<bool> Connection::Await(grpc::CompletionQueue& queue, system_clock::time_point deadline) const {
  using std::chrono::steady_clock;
  void* tag = nullptr;
  bool ok = false;
  const auto completes_by = [&](auto end) {
    return queue.AsyncNext(&tag, &ok, end) == grpc::CompletionQueue::GOT_EVENT;
  };
  for (const auto end = steady_clock::now() + options_.spin.value_or(milliseconds(0)); steady_clock::now() < end;) {
    if (completes_by(gpr_inf_past(GPR_CLOCK_MONOTONIC))) return ok;
  }
  return completes_by(deadline) ? std::optional(ok) : std::nullopt;
}

void Connection::Check(const grpc::Status& status, const std::string& path, const Deadline& deadline) const {
  if (status.ok()) return;
  const std::string address = address_.ToString();
  const bool timed_out = status.error_code() == grpc::DEADLINE_EXCEEDED;
  const grpc_connectivity_state state = channel()->GetState(/*try_to_connect=*/false);
  std::string message = status.error_message();
  if ((timed_out || status.error_code() == grpc::UNAVAILABLE) && state == GRPC_CHANNEL_TRANSIENT_FAILURE) {
    message = ExplainNoConnection(address_, message);
  } else if (timed_out) {
    message = fmt::format("no answer from {} within the timeout of {} s", address, deadline.timeout.count() / 1e3);
  } else if (status.error_code() == grpc::UNIMPLEMENTED && message.empty()) {
    message = fmt::format("the server at {} has no method {}", address, path);
  }
  throw Error(static_cast<Status>(status.error_code()), message);
}

StreamingCall::StreamingCall(const Connection& connection, const std::string& path) : connection_(connection) {
  context_.set_wait_for_ready(connection.options_.wait_for_server);
  context_.set_initial_metadata_corked(true);  // The call starts with its first message, and StartCall has no event.
  call_ = Stub(connection.channel()).PrepareCall(&context_, path, &queue_);
  call_->StartCall(nullptr);
}

StreamingCall::~StreamingCall() {
  context_.TryCancel();
  AskForStatus();
  Await(system_clock::time_point::max());
}

grpc::Status StreamingCall::RoundTrip(const std::vector<Piece>& request, bool is_last, const Deadline& deadline,
                                      Message& response) {
  call_->Write(ToBuffer(request), is_last ? grpc::WriteOptions().set_last_message() : grpc::WriteOptions(), this);
  call_->Read(&response, &response);
  pending_ += 2;
  const bool in_time = Await(deadline.end);
  if (in_time && !broken_) return grpc::Status::OK;

  if (in_time) AskForStatus();
  if (in_time && Await(deadline.end)) {
    return status_->ok() ? grpc::Status(grpc::UNAVAILABLE, "the server ended the call") : *status_;
  }
  context_.TryCancel();
  Await(system_clock::time_point::max());  // gRPC may still write to `response`.
  return {grpc::DEADLINE_EXCEEDED, "the deadline passed"};
}

bool StreamingCall::HasEnded() {
  constexpr milliseconds kTimeToNotice(2);
  AskForStatus();
  return Await(system_clock::now() + kTimeToNotice);
}

bool StreamingCall::Await(system_clock::time_point deadline) {
  for (; pending_ > 0; --pending_) {
    const std::optional<bool> ok = connection_.Await(queue_, deadline);
    if (!ok) return false;
    broken_ |= !*ok;
  }
  return true;
}

void StreamingCall::AskForStatus() {
  if (status_) return;
  call_->Finish(&status_.emplace(), &status_);
  ++pending_;
}

}  // namespace aftermath::client
