#include "client/direct_calls.h"

#include <sched.h>

#include <algorithm>
#include <utility>

#include "aftermath/v1/transport.pb.h"
#include "client/error.h"
#include "proto/wire/direct.h"

namespace aftermath::client {
namespace {

using std::chrono::microseconds;

// Further calls at once go through gRPC, so that one client cannot take all of a server's direct connections.
constexpr int kMaxLinks = 16;
// How long a server has to send a ticket, and how long calls go through gRPC after a connection could not be opened.
constexpr std::chrono::seconds kPatience(1);

wire::PollingCores& PollingCoresOfProcess() {
  static wire::PollingCores cores([] {
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  }());
  return cores;
}

microseconds TimeLeft(const Deadline& deadline) {
  return std::chrono::ceil<microseconds>(deadline.end - std::chrono::system_clock::now());
}

}  // namespace

DirectCalls::Link::Link(wire::UnixSocket socket, microseconds poll_margin, std::shared_ptr<const void> counted)
    : socket(std::move(socket)), poller(poll_margin, PollingCoresOfProcess()), counted(std::move(counted)) {}

struct DirectCalls::Reply {
  wire::DirectReplyHeader header;
  std::unique_ptr<char[]> body;
};

bool DirectCalls::TryCall(const std::string& path, const std::vector<Piece>& request, const Deadline& deadline,
                          google::protobuf::Message& response) {
  std::unique_ptr<Link> link = Take(deadline);
  if (!link) return false;
  Reply reply;
  const Transfer transfer = RoundTrip(*link, path, request, deadline, reply);
  {
    // The idle connections lead to the same server, which has gone or stalled.
    const std::scoped_lock lock(mutex_);
    transfer == Transfer::kDone ? idle_.push_back(std::move(link)) : idle_.clear();
  }
  if (transfer == Transfer::kTimedOut) grpc_->Check({grpc::DEADLINE_EXCEEDED, ""}, path, deadline);
  const auto code = static_cast<grpc::StatusCode>(reply.header.code);
  if (transfer == Transfer::kClosed || code == grpc::UNAVAILABLE || code == grpc::CANCELLED) return false;
  if (code != grpc::OK) grpc_->Check({code, std::string(reply.body.get(), reply.header.body_bytes)}, path, deadline);
  if (response.ParseFromArray(reply.body.get(), static_cast<int>(reply.header.body_bytes))) return true;
  throw Error(Status::kInternal, "the response does not parse");
}

std::unique_ptr<DirectCalls::Link> DirectCalls::Take(const Deadline& deadline) {
  std::unique_lock lock(mutex_);
  if (!idle_.empty()) {
    std::unique_ptr<Link> link = std::move(idle_.back());
    idle_.pop_back();
    return link;
  }
  if (link_counter_.use_count() > kMaxLinks || Clock::now() < next_attempt_) return nullptr;
  std::shared_ptr<const void> counted = link_counter_;
  lock.unlock();
  if (std::optional<wire::UnixSocket> socket = Open(deadline)) {
    const microseconds margin = grpc_->options().spin ? microseconds(0) : wire::kDefaultPollMargin;
    return std::make_unique<Link>(std::move(*socket), margin, std::move(counted));
  }
  lock.lock();
  next_attempt_ = Clock::now() + kPatience;
  return nullptr;
}

std::optional<wire::UnixSocket> DirectCalls::Open(const Deadline& deadline) const try {
  std::optional<wire::UnixSocket> socket = wire::UnixSocket::Connect(wire::DirectPath(grpc_->address().path));
  const Clock::time_point end = Clock::now() + std::min<microseconds>(TimeLeft(deadline), kPatience);
  wire::DirectTicket ticket{};
  if (!socket || socket->Receive(wire::WritableBytesOf(ticket), end) != Transfer::kDone) return std::nullopt;
  v1::OpenDirectRequest request;
  request.set_ticket(ticket.data(), ticket.size());
  v1::OpenDirectResponse response;
  grpc_->Call(PathOf("OpenDirect"), {Serialise(request)}, deadline, response);
  return socket;
} catch (const Error&) {
  return std::nullopt;  // If the fault is gRPC's, the call itself will meet it and report it.
}

DirectCalls::Transfer DirectCalls::RoundTrip(Link& link, const std::string& path, const std::vector<Piece>& request,
                                             const Deadline& deadline, Reply& reply) const {
  const std::string traceparent = grpc_->TraceParent();
  const microseconds left = std::max(TimeLeft(deadline), microseconds(1));
  const Clock::time_point end = Clock::now() + left;
  const wire::DirectRequestHeader header{static_cast<uint32_t>(TotalBytes(request)), static_cast<uint16_t>(path.size()),
                                         static_cast<uint16_t>(traceparent.size()),
                                         static_cast<uint64_t>(left.count())};
  std::vector pieces = {wire::BytesOf(header), std::as_bytes(std::span(path)), std::as_bytes(std::span(traceparent))};
  for (const Piece& piece : request) pieces.push_back(piece.bytes());
  if (const Transfer sent = link.socket.Send(pieces, end); sent != Transfer::kDone) return sent;

  const Clock::time_point spin_end = std::min(Clock::now() + grpc_->options().spin.value_or(microseconds(0)), end);
  while (Clock::now() < spin_end && !link.socket.AwaitInput(Clock::time_point())) {
  }
  if (!link.poller.AwaitInput(link.socket, end)) return Transfer::kTimedOut;
  const Transfer received = link.socket.Receive(wire::WritableBytesOf(reply.header), end);
  if (received != Transfer::kDone) return received;
  reply.body = std::make_unique_for_overwrite<char[]>(reply.header.body_bytes);
  return link.socket.Receive(std::as_writable_bytes(std::span(reply.body.get(), reply.header.body_bytes)), end);
}

}  // namespace aftermath::client
