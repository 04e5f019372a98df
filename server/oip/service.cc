#include "server/oip/service.h"

#include <fmt/format.h>

#include "server/rpc/status.h"

namespace aftermath::server::oip {
namespace {

using Answer = std::function<grpc::ByteBuffer(const grpc::ByteBuffer& request, const Call& call)>;

class SmallCall final : public Handler {
 public:
  SmallCall(Call& call, const Answer& answer) : Handler(call), answer_(answer) {}

  void OnMessage(grpc::ByteBuffer& message) override { call().Reply(answer_(message, call())); }

 private:
  const Answer& answer_;
};

}  // namespace

void AddService(Routes& routes, const Resources& resources) {
  AddMetadata(routes, resources.models);
  AddInference(routes, resources);
  AddSharedMemory(routes, resources.regions, resources.config.gpu);
}

const Model& FindModel(const Models& models, std::string_view name, std::string_view version) {
  const Model* model = models.Find(name);
  if (model == nullptr) {
    throw StatusError(grpc::NOT_FOUND, fmt::format("there is no operator or preset named '{:.64}'", name));
  }
  if (IsVersion(version)) return *model;
  throw StatusError(grpc::NOT_FOUND,
                    fmt::format("{} has no version '{:.64}'; expected {}", name, version, kModelVersion));
}

Route& AddMethod(Routes& routes, const google::protobuf::Descriptor& request, Answer answer) {
  const std::string_view type = request.name();
  return routes[MethodPath(type.substr(0, type.rfind("Request")))] = {
             [answer = std::move(answer)](Call& call) { return std::make_unique<SmallCall>(call, answer); }};
}

}  // namespace aftermath::server::oip
