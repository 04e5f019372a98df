#include "tests/client/scripted_server.h"

#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>

#include <utility>

namespace aftermath::test {
namespace {

class Exchange : public grpc::ServerGenericBidiReactor {
 public:
  explicit Exchange(const ScriptedServer::Script& script) : script_(script) { StartRead(&buffer_); }

  void OnReadDone(bool ok) override {
    grpc::Slice request;
    if (!ok || !buffer_.DumpToSingleSlice(&request).ok()) return Finish(grpc::Status::CANCELLED);
    std::string response;
    const grpc::Status status = script_({request.begin(), request.end()}, response);
    if (!status.ok()) return Finish(status);
    const grpc::Slice slice(response);
    buffer_ = grpc::ByteBuffer(&slice, 1);
    StartWriteAndFinish(&buffer_, {}, status);
  }

  void OnDone() override { delete this; }

 private:
  const ScriptedServer::Script& script_;
  grpc::ByteBuffer buffer_;
};

}  // namespace

class ScriptedServer::Service : public grpc::CallbackGenericService {
 public:
  explicit Service(Script script) : script_(std::move(script)) {}

  grpc::ServerGenericBidiReactor* CreateReactor(grpc::GenericCallbackServerContext* /*context*/) override {
    return new Exchange(script_);
  }

 private:
  Script script_;
};

ScriptedServer::ScriptedServer(const std::string& address, Script script)
    : service_(std::make_unique<Service>(std::move(script))) {
  grpc::ServerBuilder builder;
  builder.AddListeningPort(address, grpc::InsecureServerCredentials());
  builder.SetMaxReceiveMessageSize(-1);
  builder.RegisterCallbackGenericService(service_.get());
  server_ = builder.BuildAndStart();
}

ScriptedServer::~ScriptedServer() { server_->Shutdown(); }

}  // namespace aftermath::test
