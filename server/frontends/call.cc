#include "server/frontends/call.h"

#include <utility>

#include "server/monitoring/call_log.h"
#include "server/pipeline/pipeline.h"

namespace aftermath::server {
namespace {

using Answer = std::function<void(const ReceivedMessage& message, Call& call)>;

class SimpleHandler final : public Handler {
 public:
  SimpleHandler(Call& call, const Answer& answer) : Handler(call), answer_(answer) {}

  void OnMessage(ReceivedMessage& message) override { answer_(message, call()); }

 private:
  const Answer& answer_;
};

}  // namespace

void Handler::OnNoMoreMessages() { call_.Finish({StatusCode::kInvalidArgument, "the call has no request"}); }

Route SimpleRoute(Answer answer, bool may_block) {
  return {.make_handler = [answer =
                               std::move(answer)](Call& call) { return std::make_unique<SimpleHandler>(call, answer); },
          .may_block = may_block};
}

std::shared_ptr<void> ReplyWhenReleased(Call& call) {
  return {&call, [alive = call.shared_from_this()](Call* waiting) { waiting->Reply(OutgoingMessage::Allocate(0)); }};
}

const Admission& Call::admission() const { return pipeline_.admission; }

const Route* Call::Open(const Routes& routes) {
  const auto found = routes.find(method());
  if (found == routes.end()) {
    Refuse(DropReason::kUnknownMethod,
           {StatusCode::kUnimplemented, "this server has no such method; it may be older than the client"});
    return nullptr;
  }
  const Route& route = found->second;
  if (route.needs_admission) ticket_ = pipeline_.admission.Admit();
  if (route.needs_admission && !ticket_) {
    Refuse(DropReason::kStopping, {StatusCode::kUnavailable, "the server is stopping"});
    return nullptr;
  }
  handler_ = route.make_handler(*this);
  published_handler_ = handler_.get();
  if (cancelled_) handler_->OnCancelled();
  if (admission().draining()) handler_->OnDraining();
  return &route;
}

void Call::Deliver(const std::function<ReceivedMessage()>& take_message) {
  try {
    ReceivedMessage message = take_message();
    handler_->OnMessage(message);
  } catch (...) {
    const Status status = ToStatus(std::current_exception());
    LogEnd(*this, status);
    Finish(status);
  }
}

void Call::Notify(void (Handler::*event)()) {
  if (Handler* handler = published_handler_) (handler->*event)();
}

void Call::MarkCancelled() {
  cancelled_ = true;
  Notify(&Handler::OnCancelled);
}

void Call::RecordDrop(DropReason reason, const Status& status) {
  pipeline_.metrics.Count(reason);
  LogEnd(*this, status);
}

void Call::Refuse(DropReason reason, const Status& status) {
  RecordDrop(reason, status);
  Finish(status);
}

void Call::Close() {
  published_handler_ = nullptr;
  handler_.reset();
  ticket_.reset();
}

}  // namespace aftermath::server
