// Server reflection. Unlike gRPC's own implementation it serves the comments of the .proto files, and needs no threads.

#include <google/protobuf/descriptor.pb.h>

#include <algorithm>

#include "grpc/reflection/v1/reflection.pb.h"
#include "proto/wire/schema.h"
#include "server/rpc/messages.h"
#include "server/services/services.h"

namespace aftermath::server {
namespace {

using google::protobuf::FileDescriptor;
using Request = grpc::reflection::v1::ServerReflectionRequest;
using Response = grpc::reflection::v1::ServerReflectionResponse;

void NotFound(Response& response) {
  response.mutable_error_response()->set_error_code(grpc::NOT_FOUND);
  response.mutable_error_response()->set_error_message("there is nothing of that name");
}

// Answers with the file, then all that it imports.
void AddFile(const FileDescriptor* wanted, Response& response) {
  if (wanted == nullptr) return NotFound(response);
  std::vector<const FileDescriptor*> files = {wanted};
  for (size_t i = 0; i < files.size(); ++i) {
    const FileDescriptor& file = *files[i];
    google::protobuf::FileDescriptorProto proto;
    file.CopyTo(&proto);
    file.CopyJsonNameTo(&proto);
    file.CopySourceCodeInfoTo(&proto);
    response.mutable_file_descriptor_response()->add_file_descriptor_proto(proto.SerializeAsString());
    for (int import = 0; import < file.dependency_count(); ++import) {
      if (std::ranges::find(files, file.dependency(import)) == files.end()) files.push_back(file.dependency(import));
    }
  }
}

Response Answer(const Request& request, const std::vector<std::string>& services) {
  const auto& pool = wire::DocumentedPool();
  Response response;
  response.set_valid_host(request.host());
  *response.mutable_original_request() = request;
  if (request.has_list_services()) {
    for (const std::string& name : services) response.mutable_list_services_response()->add_service()->set_name(name);
  } else if (request.has_file_by_filename()) {
    AddFile(pool.FindFileByName(request.file_by_filename()), response);
  } else if (request.has_file_containing_symbol()) {
    AddFile(pool.FindFileContainingSymbol(request.file_containing_symbol()), response);
  } else if (pool.FindMessageTypeByName(request.all_extension_numbers_of_type()) != nullptr) {
    // No message has extensions.
    response.mutable_all_extension_numbers_response()->set_base_type_name(request.all_extension_numbers_of_type());
  } else {
    NotFound(response);
  }
  return response;
}

class ReflectionCall final : public Handler {
 public:
  ReflectionCall(Call& call, const std::vector<std::string>& services) : Handler(call), services_(services) {}

  void OnMessage(grpc::ByteBuffer& message) override {
    Request request;
    Parse(message, request);
    call().Write(Serialize(Answer(request, services_)));
  }

  void OnWritten() override { call().Read(); }
  void OnNoMoreMessages() override { call().Finish(grpc::Status::OK); }

 private:
  const std::vector<std::string>& services_;
};

}  // namespace

void AddReflection(Routes& routes) {
  Route& route = routes["/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"];
  route = {[services = ServiceNames(routes)](Call& call) { return std::make_unique<ReflectionCall>(call, services); }};
  routes["/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"] = route;
}

}  // namespace aftermath::server
