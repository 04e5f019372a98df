#include "aftermath/v1/service.pb.h"
#include "kernels/runtime/parameters.h"
#include "server/frontends/codec/messages.h"
#include "server/frontends/typed/service.h"

namespace aftermath::server::typed {
namespace {

v1::InfoResponse Describe(const Pipeline& pipeline) {
  v1::InfoResponse info;
  info.set_version(AFTERMATH_VERSION);
  info.set_device(pipeline.backend.device);
  info.set_device_name(pipeline.backend.description);
  for (const Operator& op : Operators()) info.add_operators(std::string(op.name));
  Config config = pipeline.config;
  for (const Setting& setting : Settings(config)) (*info.mutable_limits())[std::string(setting.flag)] = setting.value;
  (*info.mutable_requests())["cpu"] = pipeline.router.answers(Device::kCpu);
  (*info.mutable_requests())["cuda"] = pipeline.router.answers(Device::kCuda);
  info.set_regions(pipeline.regions.mapped());
  for (const Preset& preset : pipeline.models.presets()) {
    v1::InfoResponse::Preset& entry = (*info.mutable_presets())[preset.name];
    entry.set_op(std::string(preset.op->name));
    for (const auto& [name, value] : preset.values) (*entry.mutable_parameters())[name] = FormatParameter(value);
  }
  return info;
}

}  // namespace

void AddInfo(Routes& routes, const Pipeline& pipeline) {
  routes[MethodPath("Info")] = SimpleRoute([&pipeline](const ReceivedMessage& message, Call& call) {
    if (message.size() > 0) throw Invalid("InfoRequest: got an unknown field; expected an empty request");
    call.Reply(Serialize(Describe(pipeline)));
  });
}

}  // namespace aftermath::server::typed
