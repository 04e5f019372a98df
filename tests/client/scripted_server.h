// A gRPC server whose answers a test writes, for seeing what the client sends and how it takes failures.
#pragma once

#include <grpcpp/server.h>

#include <functional>
#include <memory>
#include <string>

namespace aftermath::test {

class ScriptedServer {
 public:
  // Answers any method, with serialised messages.
  using Script = std::function<grpc::Status(const std::string& request, std::string& response)>;

  ScriptedServer(const std::string& address, Script script);
  ScriptedServer(const ScriptedServer&) = delete;
  ScriptedServer& operator=(const ScriptedServer&) = delete;
  ~ScriptedServer();

 private:
  class Service;

  std::unique_ptr<Service> service_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace aftermath::test
