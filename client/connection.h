// The gRPC side of the library. Not part of its interface.
#pragma once

#include <grpcpp/generic/generic_stub.h>

#include <chrono>
#include <memory>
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

class Connection {
 public:
  Connection(std::string_view address, Options options);

  [[nodiscard]] const wire::Address& address() const { return address_; }

  void Call(const std::string& path, const std::vector<Piece>& request, const Deadline& deadline,
            google::protobuf::Message& response) const;

  // Throws the status of a call, unless it is OK.
  void Check(const grpc::Status& status, const std::string& path, const Deadline& deadline) const;

 private:
  friend class OpenCall;

  // Whether the next operation succeeded, or nothing if the deadline came first.
  std::optional<bool> Await(grpc::CompletionQueue& queue, std::chrono::system_clock::time_point deadline) const;

  wire::Address address_;
  Options options_;
  std::shared_ptr<grpc::Channel> channel_;
};

// A streaming call, for one thread at a time. It is cancelled when this goes, which must be before its connection.
class OpenCall {
 public:
  OpenCall(const Connection& connection, const std::string& path);
  OpenCall(const OpenCall&) = delete;
  OpenCall& operator=(const OpenCall&) = delete;
  ~OpenCall();

  // Sends a message and waits for one. After a failure the call is of no further use.
  grpc::Status Exchange(const std::vector<Piece>& request, bool is_last, const Deadline& deadline,
                        google::protobuf::Message& response);

  // Only for a call that has sent its last message and expects no more.
  bool HasEnded();

 private:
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
