#include "server/frontends/operator_calls.h"

#include <atomic>
#include <mutex>
#include <utility>

namespace aftermath::server {
namespace {

class UnaryHandler final : public Handler {
 public:
  UnaryHandler(Call& call, const MakeRequest& make_request) : Handler(call), request_(make_request(call)) {}

  void OnMessage(ReceivedMessage& message) override {
    request_->Start(std::move(message), [this](const Status& status, OutgoingMessage reply) {
      status.ok() ? call().Reply(std::move(reply)) : call().Finish(status);
    });
  }

  void OnCancelled() override { request_->Cancel(); }

 private:
  const std::shared_ptr<OperatorRequest> request_;
};

class StreamHandler final : public Handler {
 public:
  StreamHandler(Call& call, const MakeRequest& make_request) : Handler(call), make_request_(make_request) {}

  void OnMessage(ReceivedMessage& message) override {
    if (!idle_.exchange(false)) return;
    const std::shared_ptr<OperatorRequest> request = make_request_(call());
    SetCurrent(request);
    if (cancelled_) request->Cancel();
    request->Start(std::move(message), [this, &started = *request](const Status& status, OutgoingMessage reply) {
      std::optional<OutgoingMessage> answer = status.ok() ? std::move(reply) : started.EncodeFailure(status);
      answer ? call().Write(std::move(*answer)) : call().Finish(status);
    });
  }

  void OnWritten() override {
    SetCurrent(nullptr);
    idle_ = true;
    call().admission().draining() ? OnDraining() : call().Read();
  }

  void OnNoMoreMessages() override { call().Finish(Status()); }

  void OnCancelled() override {
    cancelled_ = true;
    std::unique_lock lock(mutex_);
    const std::shared_ptr<OperatorRequest> request = current_;
    lock.unlock();
    if (request) request->Cancel();
  }

  void OnDraining() override {
    if (idle_.exchange(false)) call().Finish({StatusCode::kUnavailable, "the server is stopping"});
  }

 private:
  void SetCurrent(std::shared_ptr<OperatorRequest> request) {
    const std::scoped_lock lock(mutex_);
    current_.swap(request);
  }

  const MakeRequest& make_request_;
  std::atomic<bool> idle_ = true;
  std::atomic<bool> cancelled_ = false;
  std::mutex mutex_;
  std::shared_ptr<OperatorRequest> current_;
};

}  // namespace

Route UnaryOperatorRoute(MakeRequest make_request) {
  return {.make_handler =
              [make = std::move(make_request)](Call& call) { return std::make_unique<UnaryHandler>(call, make); },
          .needs_admission = true,
          .may_block = true};
}

Route StreamOperatorRoute(MakeRequest make_request) {
  return {.make_handler =
              [make = std::move(make_request)](Call& call) { return std::make_unique<StreamHandler>(call, make); },
          .needs_admission = true,
          .may_block = true,
          .may_idle = true};
}

}  // namespace aftermath::server
