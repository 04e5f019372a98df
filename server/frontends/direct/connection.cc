#include "server/frontends/direct/connection.h"

#include <algorithm>
#include <array>
#include <memory>
#include <string>
#include <tuple>
#include <utility>

namespace aftermath::server::direct {
namespace {

using Piece = std::span<const std::byte>;

// A smaller request is always read, so that small calls pass while large ones fill the room for arriving messages.
constexpr int64_t kUncountedBytes = 64 << 10;

Clock::time_point DeadlineAfter(uint64_t timeout_us) {
  constexpr std::chrono::microseconds kLongest = std::chrono::years(1);
  if (timeout_us == 0 || std::cmp_greater(timeout_us, kLongest.count())) return Clock::time_point::max();
  return Clock::now() + std::chrono::microseconds(timeout_us);
}

}  // namespace

Service::Service(Pipeline& pipeline, Routes routes, Tickets& tickets, int64_t arriving_bytes)
    : pipeline(pipeline),
      routes(std::move(routes)),
      tickets(tickets),
      arriving(arriving_bytes),
      polling_cores(static_cast<int>(pipeline.config.threads)) {}

Connection::Connection(Service& service, wire::UnixSocket socket)
    : service_(service),
      socket_(std::move(socket)),
      poller_(std::chrono::microseconds(service.pipeline.config.poll_margin_us), service.polling_cores) {}

Clock::time_point Connection::TransferDue() const {
  return Clock::now() + std::chrono::milliseconds(service_.pipeline.config.transfer_timeout_ms);
}

void Connection::Serve() {
  if (!AwaitAdmission()) return;
  while (!service_.pipeline.admission.draining() && poller_.AwaitInput(socket_, Clock::time_point::max())) {
    if (ServeCall() != Transfer::kDone) return;
  }
}

// A caller shows its ticket before it sends its first request, so that request's arrival is the time to look.
bool Connection::AwaitAdmission() {
  const std::string ticket = service_.tickets.Issue();
  const Clock::time_point due = TransferDue();
  if (socket_.Send(std::array{std::as_bytes(std::span(ticket))}, due) == Transfer::kDone) {
    std::ignore = socket_.AwaitInput(due);
  }
  return !service_.tickets.Withdraw(ticket);
}

Connection::Transfer Connection::ServeCall() {
  const Clock::time_point due = TransferDue();
  wire::DirectRequestHeader header;
  Transfer transfer = socket_.Receive(wire::WritableBytesOf(header), due);
  if (std::max(header.method_bytes, header.traceparent_bytes) > wire::kMaxDirectTextBytes) return Transfer::kClosed;
  std::string method(header.method_bytes, 0);
  std::string traceparent(header.traceparent_bytes, 0);
  for (std::string* text : {&method, &traceparent}) {
    if (transfer == Transfer::kDone) transfer = socket_.Receive(std::as_writable_bytes(std::span(*text)), due);
  }
  const auto call = std::make_shared<DirectCall>(service_.pipeline, std::move(method), std::move(traceparent),
                                                 DeadlineAfter(header.timeout_us));
  // The executor may drop its pointer later than this thread does, so the call lets go of the pipeline here.
  const auto close = [this](DirectCall* ended) {
    SetCall(nullptr);
    ended->Close();
  };
  const std::unique_ptr<DirectCall, decltype(close)> closer(call.get(), close);
  SetCall(call.get());
  if (transfer == Transfer::kDone) transfer = ReceiveAndDeliver(*call, header.message_bytes, due);
  if (transfer == Transfer::kDone) transfer = Send(call->TakeAnswer());
  if (transfer == Transfer::kTimedOut) call->RecordDrop(DropReason::kStalled, TransferTimedOut());
  return transfer;
}

// A message that is refused is read all the same, so that a caller need not watch for a reply while it sends.
Connection::Transfer Connection::ReceiveAndDeliver(DirectCall& call, size_t bytes, Clock::time_point due) {
  if (call.Open(service_.routes) == nullptr) return socket_.Skip(bytes, due);
  service_.pipeline.metrics.CountDirectCall();
  ReceivedMessage message;
  Transfer transfer = Transfer::kDone;
  if (std::cmp_greater(bytes, service_.pipeline.config.max_message_bytes)) {
    message.skipped_bytes = bytes;
    transfer = socket_.Skip(bytes, due);
  } else {
    HeldBytes::Hold hold;
    std::shared_ptr<std::byte[]> data;
    try {
      if (bytes > kUncountedBytes) hold = service_.arriving.ForRequest(static_cast<int64_t>(bytes));
      data = std::make_shared_for_overwrite<std::byte[]>(bytes);
    } catch (...) {
      call.Refuse(DropReason::kNoRoom, ToStatus(std::current_exception()));
      return socket_.Skip(bytes, due);
    }
    transfer = socket_.Receive({data.get(), bytes}, due);
    message = {{Chunk(data.get(), bytes)}, std::move(data)};
  }
  if (transfer == Transfer::kDone) call.Deliver([&] { return std::move(message); });
  return transfer;
}

Connection::Transfer Connection::Send(const DirectCall::Answer& answer) const {
  const Status& status = answer.status;
  const Piece body = status.ok() ? answer.reply.bytes() : std::as_bytes(std::span(status.message));
  const wire::DirectReplyHeader header{static_cast<uint32_t>(body.size()), static_cast<uint32_t>(status.code),
                                       status.output_bytes.value_or(0)};
  return socket_.Send(std::array{wire::BytesOf(header), body}, TransferDue());
}

void Connection::SetCall(DirectCall* call) {
  const std::scoped_lock lock(mutex_);
  call_ = call;
  if (call_ != nullptr && aborted_) call_->MarkCancelled();
}

void Connection::Abort() {
  const std::scoped_lock lock(mutex_);
  aborted_ = true;
  socket_.HangUp();
  if (call_ != nullptr) call_->MarkCancelled();
}

void Connection::HangUpIfIdle() {
  const std::scoped_lock lock(mutex_);
  if (call_ == nullptr) socket_.HangUp();
}

}  // namespace aftermath::server::direct
