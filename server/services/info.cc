#include "aftermath/v1/service.pb.h"
#include "proto/wire/schema.h"
#include "server/services/services.h"

namespace aftermath::server {
namespace {

class InfoCall final : public Handler {
 public:
  InfoCall(Call& call, const Resources& resources, const Backend& backend)
      : Handler(call), resources_(resources), backend_(backend) {}

  void OnMessage(grpc::ByteBuffer& message) override {
    if (message.Length() > 0) throw Invalid("InfoRequest: got an unknown field; expected an empty request");
    v1::InfoResponse info;
    info.set_version(AFTERMATH_VERSION);
    info.set_device(backend_.device);
    info.set_device_name(backend_.description);
    for (const Operator& op : Operators()) info.add_operators(std::string(op.name));
    Config config = resources_.config;
    for (const Setting& setting : Settings(config)) (*info.mutable_limits())[std::string(setting.flag)] = setting.value;
    (*info.mutable_requests())["cpu"] = resources_.router.answers(Device::kCpu);
    (*info.mutable_requests())["cuda"] = resources_.router.answers(Device::kCuda);
    info.set_regions(resources_.regions.mapped());
    for (const Model& model : resources_.models.all()) {
      if (!model.is_preset()) continue;
      v1::InfoResponse::Preset& preset = (*info.mutable_presets())[model.name];
      preset.set_op(std::string(model.op.name));
      preset.mutable_parameters()->insert(model.parameter_texts.begin(), model.parameter_texts.end());
    }
    call().Reply(Serialize(info));
  }

 private:
  const Resources& resources_;
  const Backend& backend_;
};

}  // namespace

void AddInfo(Routes& routes, const Resources& resources, const Backend& backend) {
  routes[wire::MethodPath(*wire::Service().FindMethodByName("Info"))] = {
      [&](Call& call) { return std::make_unique<InfoCall>(call, resources, backend); }};
}

}  // namespace aftermath::server
