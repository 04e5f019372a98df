#include "bench/calls/empty_server.h"

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>

#include <algorithm>
#include <cstdio>
#include <stdexcept>
#include <thread>

#include "proto/wire/address.h"

namespace aftermath::bench {
namespace {

// Deletes itself when its call is over.
class Call {
 public:
  Call(grpc::AsyncGenericService& service, grpc::ServerCompletionQueue& queue) : service_(service), queue_(queue) {
    service.RequestCall(&context_, &stream_, &queue, &queue, this);
  }

  void Proceed(bool ok) {
    if (awaited_ == Awaited::kCall) new Call(service_, queue_);
    if (awaited_ == Awaited::kEnd) {
      delete this;
    } else if (!ok) {
      awaited_ = Awaited::kEnd;
      stream_.Finish(grpc::Status::OK, this);
    } else if (awaited_ == Awaited::kRead) {
      Answer();
    } else {
      awaited_ = Awaited::kRead;
      stream_.Read(&request_, this);
    }
  }

 private:
  enum class Awaited : uint8_t { kCall, kRead, kEnd };

  void Answer() {
    const grpc::Slice nothing;
    const grpc::ByteBuffer empty(&nothing, 1);
    awaited_ = Awaited::kEnd;
    stream_.WriteAndFinish(empty, {}, grpc::Status::OK, this);
  }

  grpc::AsyncGenericService& service_;
  grpc::ServerCompletionQueue& queue_;
  grpc::GenericServerContext context_;
  grpc::GenericServerAsyncReaderWriter stream_{&context_};
  grpc::ByteBuffer request_;
  Awaited awaited_ = Awaited::kCall;
};

}  // namespace

void ServeEmpty(const std::vector<std::string>& addresses) {
  constexpr unsigned kMostThreads = 8;
  grpc::AsyncGenericService service;
  grpc::ServerBuilder builder;
  builder.RegisterAsyncGenericService(&service).SetMaxReceiveMessageSize(-1);
  std::vector<int> ports(addresses.size());
  for (size_t index = 0; index < addresses.size(); ++index) {
    builder.AddListeningPort(wire::Address::Parse(addresses[index]).ToTarget(), grpc::InsecureServerCredentials(),
                             &ports[index]);
  }
  std::vector<std::unique_ptr<grpc::ServerCompletionQueue>> queues(
      std::clamp(std::thread::hardware_concurrency(), 1U, kMostThreads));
  for (auto& queue : queues) queue = builder.AddCompletionQueue();
  const auto server = builder.BuildAndStart();
  if (!server) throw std::runtime_error("cannot listen");
  for (size_t index = 0; index < addresses.size(); ++index) {
    wire::Address address = wire::Address::Parse(addresses[index]);
    address.port = ports[index];
    std::fprintf(stderr, "listening on %s\n", address.ToString().c_str());
  }

  std::vector<std::jthread> threads;
  threads.reserve(queues.size());
  for (const auto& queue : queues) {
    threads.emplace_back([&] {
      new Call(service, *queue);
      void* tag = nullptr;
      for (bool ok = false; queue->Next(&tag, &ok);) static_cast<Call*>(tag)->Proceed(ok);
    });
  }
  server->Wait();
  throw std::logic_error("the server stopped by itself");
}

}  // namespace aftermath::bench
