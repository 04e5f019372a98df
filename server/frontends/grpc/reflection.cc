// Server reflection. Unlike gRPC's own implementation it serves the comments of the .proto files, and needs no threads.

#include <google/protobuf/descriptor.pb.h>

#include <algorithm>

#include "grpc/reflection/v1/reflection.pb.h"
#include "proto/wire/schema.h"
#include "server/frontends/codec/messages.h"
#include "server/frontends/grpc/standard_services.h"

namespace aftermath::server {
namespace {

using google::protobuf::FileDescriptor;
using Request = grpc::reflection::v1::ServerReflectionRequest;
using Response = grpc::reflection::v1::ServerReflectionResponse;

void NotFound(Response& response) {
  response.mutable_error_response()->set_error_code(static_cast<int>(StatusCode::kNotFound));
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
  } else if (request.has_file_containing_extension()) {
    const auto* type = pool.FindMessageTypeByName(request.file_containing_extension().containing_type());
    const int number = request.file_containing_extension().extension_number();
    const auto* extension = type != nullptr ? pool.FindExtensionByNumber(type, number) : nullptr;
    AddFile(extension != nullptr ? extension->file() : nullptr, response);
  } else if (const auto* type = pool.FindMessageTypeByName(request.all_extension_numbers_of_type())) {
    auto& answer = *response.mutable_all_extension_numbers_response();
    answer.set_base_type_name(request.all_extension_numbers_of_type());
    std::vector<const google::protobuf::FieldDescriptor*> extensions;
    pool.FindAllExtensions(type, &extensions);
    for (const auto* extension : extensions) answer.add_extension_number(extension->number());
  } else {
    NotFound(response);
  }
  return response;
}

class ReflectionHandler final : public Handler {
 public:
  ReflectionHandler(Call& call, const std::vector<std::string>& services) : Handler(call), services_(services) {}

  void OnMessage(ReceivedMessage& message) override {
    Request request;
    Parse(message, request);
    call().Write(Serialize(Answer(request, services_)));
  }

  void OnWritten() override { call().Read(); }
  void OnNoMoreMessages() override { call().Finish(Status()); }

 private:
  const std::vector<std::string>& services_;
};

}  // namespace

void AddReflection(Routes& routes) {
  Route& route = routes["/grpc.reflection.v1.ServerReflection/ServerReflectionInfo"];
  route = {
      [services = ServiceNames(routes)](Call& call) { return std::make_unique<ReflectionHandler>(call, services); }};
  routes["/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"] = route;
}

}  // namespace aftermath::server
