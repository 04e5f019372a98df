#include "server/frontends/open_inference/service.h"

#include <fmt/format.h>

#include "server/base/status.h"

namespace aftermath::server::open_inference {

void AddService(Routes& routes, Pipeline& pipeline) {
  AddMetadata(routes, pipeline.models);
  AddInference(routes, pipeline);
  AddSharedMemory(routes, pipeline.regions, pipeline.config.gpu);
}

const Model& FindModel(const Models& models, std::string_view name, std::string_view version) {
  const Model* model = models.Find(name);
  if (model == nullptr) {
    throw StatusError(StatusCode::kNotFound, fmt::format("there is no operator or preset named '{:.64}'", name));
  }
  if (IsVersion(version)) return *model;
  throw StatusError(StatusCode::kNotFound,
                    fmt::format("{} has no version '{:.64}'; expected {}", name, version, kModelVersion));
}

std::string MethodPathOf(const google::protobuf::Descriptor& request) {
  const std::string_view type = request.name();
  return MethodPath(type.substr(0, type.rfind("Request")));
}

}  // namespace aftermath::server::open_inference
