// The gRPC side of the library. Not part of its interface.
#pragma once

#include <grpcpp/generic/generic_stub.h>

#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "client/client.h"
#include "client/codec.h"
#include "proto/wire/address.h"

namespace aftermath::client {

// One timeout, which all the attempts at a call share.
struct Deadline {
  explicit Deadline(std::chrono::milliseconds allowed);

  std::chrono::milliseconds timeout;
  std::chrono::system_clock::time_point end;
};

// "/aftermath.v1.PostProcess/Info" for "Info".
std::string PathOf(const std::string& method);

// A gRPC channel, which is opened on first use so that a process may fork until then.
class Connection {
 public:
  Connection(std::string_view address, Options options);

  [[nodiscard]] const wire::Address& address() const { return address_; }
  [[nodiscard]] const Options& options() const { return options_; }
  [[nodiscard]] bool is_connected() const;
  // Asks the caller for it. Empty if there is none, or it could not be sent.
  [[nodiscard]] std::string TraceParent() const;

  void Call(const std::string& path, const std::vector<Piece>& request, const Deadline& deadline,
            google::protobuf::Message& response) const;

  // The call must go before the connection does.
  [[nodiscard]] std::shared_ptr<StreamingCall> Open(const std::string& path) const;

  // Throws the status of a call, unless it is OK.
  void Check(const grpc::Status& status, const std::string& path, const Deadline& deadline) const;

 private:
  friend class StreamingCall;

  [[nodiscard]] const std::shared_ptr<grpc::Channel>& channel() const;
  // Whether the next operation succeeded, or nothing if the deadline came first.
  std::optional<bool> Await(grpc::CompletionQueue& queue, std::chrono::system_clock::time_point deadline) const;

  wire::Address address_;
  Options options_;
  mutable std::once_flag opened_;
  mutable std::shared_ptr<grpc::Channel> channel_;
};

// For one thread at a time. Its destructor cancels the call.
class StreamingCall {
 public:
  StreamingCall(const StreamingCall&) = delete;
  StreamingCall& operator=(const StreamingCall&) = delete;
  ~StreamingCall();

  // Sends a message and waits for one. After a failure the call is of no further use.
  grpc::Status RoundTrip(const std::vector<Piece>& request, bool is_last, const Deadline& deadline,
                         google::protobuf::Message& response);

  // Whether the server has ended the call. Only for one that has sent its last message and expects no more.
  bool HasEnded();

 private:
  friend class Connection;

  StreamingCall(const Connection& connection, const std::string& path);

  // Returns whether all the pending operations completed in time.
  bool Await(std::chrono::system_clock::time_point deadline);
  void AskForStatus();

  const Connection& connection_;
  grpc::ClientContext context_;
  grpc::CompletionQueue queue_;
  std::unique_ptr<grpc::ClientAsyncReaderWriter<grpc::ByteBuffer, google::protobuf::Message>> call_;
  int pending_ = 0;
  bool broken_ = false;
  std::optional<grpc::Status> status_;
};

}  // namespace aftermath::client
