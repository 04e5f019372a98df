// Calls over a socket. Messages are made and read by protobuf's own code, which shares nothing with the server's.
#pragma once

#include <grpcpp/support/status.h>

#include <chrono>
#include <map>
#include <memory>
#include <string>

#include "tests/support/tensor.h"

namespace grpc {
class Channel;
}

namespace aftermath::test {

struct Message {
  std::string method;  // "/package.Service/Method".
  std::string bytes;
};

// `text` is in protobuf's text format. `method` is "Nms" and the like, or a full name.
Message FromText(const std::string& method, const std::string& text);
// Every input goes as `data`.
Message FromRequest(const Request& request);

struct Reply {
  grpc::Status status;
  Message message;
  std::map<std::string, std::string> trailers{};

  // In the text format, on one line. For a failed call, the status instead: "INVALID_ARGUMENT: ...".
  [[nodiscard]] std::string text() const;
  // The outputs that came as `data`. Throws if the call failed.
  [[nodiscard]] Tensors tensors() const;
};

// A call that a test takes step by step.
class OpenCall {
 public:
  OpenCall(const std::shared_ptr<grpc::Channel>& channel, std::string method, std::chrono::milliseconds timeout);
  OpenCall(OpenCall&& other) noexcept;
  ~OpenCall();

  void Send(const std::string& bytes, bool last = true);
  void Cancel();
  // The next message of a stream.
  Reply Read();
  // The last message, and the status.
  Reply Finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// One connection.
class Caller {
 public:
  static constexpr std::chrono::milliseconds kPatience = std::chrono::minutes(1);

  explicit Caller(const std::string& address);

  [[nodiscard]] OpenCall Open(const std::string& method, std::chrono::milliseconds timeout = kPatience) const;
  [[nodiscard]] OpenCall Send(const Message& message, std::chrono::milliseconds timeout = kPatience) const;
  [[nodiscard]] Reply Call(const Message& message) const { return Send(message).Finish(); }
  // The reply's text.
  [[nodiscard]] std::string Ask(const std::string& method, const std::string& text) const {
    return Call(FromText(method, text)).text();
  }
  [[nodiscard]] std::string Health() const { return Ask("grpc.health.v1.Health.Check", ""); }

 private:
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace aftermath::test
