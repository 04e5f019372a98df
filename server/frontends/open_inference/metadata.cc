// Liveness, readiness, and what the server and its models are.

#include "inference/inference.pb.h"
#include "server/frontends/open_inference/service.h"

namespace aftermath::server::open_inference {
namespace {

namespace api = ::inference;

constexpr const char* kPlatform = "aftermath";
constexpr int64_t kAnySize = -1;

// Calls `describe` with a new element of `inputs` or `outputs`, and the type and rank of each tensor of the model.
template <class Inputs, class Outputs, class Describe>
void ListTensors(const Model& model, Inputs& inputs, Outputs& outputs, Describe describe) {
  const auto add = [&](auto& list, std::string_view name, DType dtype, const Shape& shape) {
    list.Add()->set_name(std::string(name));
    describe(*list.rbegin(), std::string(Name(dtype)), shape.rank());
  };
  for (const Input& input : model.inputs) add(inputs, input.name, input.dtype, input.shape);
  for (const Output& output : model.outputs) add(outputs, output.name, output.dtype, output.capacity);
}

void DescribeServer(api::ServerMetadataResponse& response) {
  response.set_name(kPlatform);
  response.set_version(AFTERMATH_VERSION);
  for (const char* extension :
       {"model_configuration", "parameters", "statistics", "system_shared_memory", "cuda_shared_memory"}) {
    response.add_extensions(extension);
  }
}

void Describe(const Model& model, api::ModelMetadataResponse& response) {
  response.set_name(model.name);
  response.add_versions(kModelVersion);
  response.set_platform(kPlatform);
  ListTensors(model, *response.mutable_inputs(), *response.mutable_outputs(),
              [](auto& tensor, const std::string& dtype, int rank) {
                tensor.set_datatype(dtype);
                for (int axis = 0; axis < rank; ++axis) tensor.add_shape(kAnySize);
              });
}

void Describe(const Model& model, api::ModelConfig& config) {
  config.set_name(model.name);
  config.set_platform(kPlatform);
  config.set_backend(kPlatform);
  ListTensors(model, *config.mutable_input(), *config.mutable_output(),
              [](auto& tensor, const std::string& dtype, int rank) {
                api::DataType type = api::TYPE_INVALID;
                std::ignore = api::DataType_Parse("TYPE_" + dtype, &type);
                tensor.set_data_type(type);
                for (int axis = 0; axis < rank; ++axis) tensor.add_dims(kAnySize);
              });
}

void List(const Models& models, api::RepositoryIndexResponse& response) {
  for (const Model& model : models.all()) {
    auto& entry = *response.add_models();
    entry.set_name(model.name);
    entry.set_version(kModelVersion);
    entry.set_state("READY");
  }
}

}  // namespace

void AddMetadata(Routes& routes, const Models& models) {
  AddMethod<api::ServerLiveRequest, api::ServerLiveResponse>(
      routes, [](const auto&, auto& response, const Call&) { response.set_live(true); });
  AddMethod<api::ServerReadyRequest, api::ServerReadyResponse>(
      routes, [](const auto&, auto& response, const Call& call) { response.set_ready(call.admission().ready()); });
  AddMethod<api::ModelReadyRequest, api::ModelReadyResponse>(
      routes, [&](const auto& request, auto& response, const Call& call) {
        response.set_ready(call.admission().ready() && models.Find(request.name()) != nullptr &&
                           IsVersion(request.version()));
      });
  AddMethod<api::ServerMetadataRequest, api::ServerMetadataResponse>(
      routes, [](const auto&, auto& response, const Call&) { DescribeServer(response); });
  AddMethod<api::ModelMetadataRequest, api::ModelMetadataResponse>(
      routes, [&](const auto& request, auto& response, const Call&) {
        Describe(FindModel(models, request.name(), request.version()), response);
      });
  AddMethod<api::ModelConfigRequest, api::ModelConfigResponse>(
      routes, [&](const auto& request, auto& response, const Call&) {
        Describe(FindModel(models, request.name(), request.version()), *response.mutable_config());
      });
  AddMethod<api::RepositoryIndexRequest, api::RepositoryIndexResponse>(
      routes, [&](const auto&, auto& response, const Call&) { List(models, response); });
}

}  // namespace aftermath::server::open_inference
