// The two kinds of call that carry exchanges.

#include <atomic>
#include <mutex>
#include <utility>

#include "server/services/exchange.h"

namespace aftermath::server {
namespace {

class UnaryCall final : public Handler {
 public:
  UnaryCall(Call& call, const MakeExchange& make_exchange) : Handler(call), exchange_(make_exchange(call)) {}

  void OnMessage(grpc::ByteBuffer& message) override {
    exchange_->Begin(message, [this](const grpc::Status& status, const grpc::ByteBuffer& reply) {
      status.ok() ? call().Reply(reply) : call().Finish(status);
    });
  }

  void OnCancelled() override { exchange_->Cancel(); }

 private:
  const std::shared_ptr<Exchange> exchange_;
};

class StreamCall final : public Handler {
 public:
  StreamCall(Call& call, const MakeExchange& make_exchange) : Handler(call), make_exchange_(make_exchange) {}

  void OnMessage(grpc::ByteBuffer& message) override {
    if (!idle_.exchange(false)) return;
    const std::shared_ptr<Exchange> exchange = make_exchange_(call());
    SetCurrent(exchange);
    if (cancelled_) exchange->Cancel();
    exchange->Begin(message, [this, &asked = *exchange](const grpc::Status& status, const grpc::ByteBuffer& reply) {
      const std::optional<grpc::ByteBuffer> answer = status.ok() ? reply : asked.FailureMessage(status);
      answer ? call().Write(*answer) : call().Finish(status);
    });
  }

  void OnWritten() override {
    SetCurrent(nullptr);
    idle_ = true;
    call().draining() ? OnDraining() : call().Read();
  }

  void OnNoMoreMessages() override { call().Finish(grpc::Status::OK); }

  void OnCancelled() override {
    cancelled_ = true;
    std::unique_lock lock(mutex_);
    const std::shared_ptr<Exchange> exchange = current_;
    lock.unlock();
    if (exchange) exchange->Cancel();
  }

  void OnDraining() override {
    if (idle_.exchange(false)) call().Finish({grpc::UNAVAILABLE, "the server is stopping"});
  }

 private:
  void SetCurrent(std::shared_ptr<Exchange> exchange) {
    const std::scoped_lock lock(mutex_);
    current_.swap(exchange);
  }

  const MakeExchange& make_exchange_;
  std::atomic<bool> idle_ = true;
  std::atomic<bool> cancelled_ = false;
  std::mutex mutex_;
  std::shared_ptr<Exchange> current_;
};

}  // namespace

Route UnaryRoute(MakeExchange make_exchange) {
  return {
      .make_handler = [make = std::move(make_exchange)](Call& call) { return std::make_unique<UnaryCall>(call, make); },
      .is_work = true,
      .may_block = true};
}

Route StreamRoute(MakeExchange make_exchange) {
  return {.make_handler =
              [make = std::move(make_exchange)](Call& call) { return std::make_unique<StreamCall>(call, make); },
          .is_work = true,
          .may_block = true,
          .may_idle = true};
}

}  // namespace aftermath::server
