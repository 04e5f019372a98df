// What a service sees of gRPC: calls that carry raw messages, and handlers that react to them.
#pragma once

#include <grpcpp/support/byte_buffer.h>
#include <grpcpp/support/status.h>

#include <chrono>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

namespace aftermath::server {

// Methods may be called from any thread, with at most one read and one write or finish under way. A transfer that takes
// too long cancels the call.
class Call : public std::enable_shared_from_this<Call> {
 public:
  virtual ~Call() = default;

  // "/package.Service/Method".
  [[nodiscard]] virtual const std::string& method() const = 0;
  // The latest time there is, if the caller set none.
  [[nodiscard]] virtual std::chrono::steady_clock::time_point deadline() const = 0;
  // Whether the caller is on a Unix socket.
  [[nodiscard]] virtual bool is_local() const = 0;
  // That header as the caller sent it, if it did.
  [[nodiscard]] virtual std::string_view traceparent() const = 0;
  // A server that is told to stop is first no longer ready, and later drains: it takes no more work.
  [[nodiscard]] virtual bool ready() const = 0;
  [[nodiscard]] virtual bool draining() const = 0;

  // Leads to OnMessage or OnNoMoreMessages.
  virtual void Read() = 0;
  // Leads to OnWritten, unless the call is cancelled.
  virtual void Write(const grpc::ByteBuffer& message) = 0;
  // Each ends the call: with a last message and OK, or with a status alone. Only the first counts.
  virtual void Reply(const grpc::ByteBuffer& message) = 0;
  virtual void Finish(const grpc::Status& status) = 0;
};

// Serves one call, which owns it. The first message is read for it. An exception from OnMessage ends the call with the
// status that it stands for.
class Handler {
 public:
  explicit Handler(Call& call) : call_(call) {}
  Handler(const Handler&) = delete;
  Handler& operator=(const Handler&) = delete;
  virtual ~Handler() = default;

  // The handler may take the bytes by swapping.
  virtual void OnMessage(grpc::ByteBuffer& message) = 0;
  virtual void OnNoMoreMessages() { call_.Finish({grpc::INVALID_ARGUMENT, "the call has no request"}); }
  virtual void OnWritten() {}

  // These three may come at any time, from any thread, and more than once.
  virtual void OnCancelled() {}
  virtual void OnUnready() {}
  virtual void OnDraining() {}

 protected:
  [[nodiscard]] Call& call() const { return call_; }

 private:
  Call& call_;
};

struct Route {
  std::function<std::unique_ptr<Handler>(Call& call)> make_handler;
  // A server that is stopping finishes the work that it has accepted, and refuses more. Other calls it does not
  // wait for.
  bool is_work = false;
  // OnMessage may take long, so another thread polls meanwhile.
  bool may_block = false;
  // The caller may take any time to send a message.
  bool may_idle = false;
};

// By method.
using Routes = std::map<std::string, Route, std::less<>>;

}  // namespace aftermath::server
