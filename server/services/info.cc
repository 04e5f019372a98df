#include "aftermath/v1/service.pb.h"
#include "kernels/core/registry.h"
#include "proto/wire/schema.h"
#include "server/rpc/messages.h"
#include "server/services/services.h"

namespace aftermath::server {
namespace {

class InfoCall final : public Handler {
 public:
  InfoCall(Call& call, const grpc::ByteBuffer& reply) : Handler(call), reply_(reply) {}

  void OnMessage(grpc::ByteBuffer& message) override {
    if (message.Length() > 0) throw Invalid("InfoRequest: got an unknown field; expected an empty request");
    call().Reply(reply_);
  }

 private:
  const grpc::ByteBuffer& reply_;
};

}  // namespace

void AddInfo(Routes& routes, const Config& config, const Backend& backend) {
  v1::InfoResponse info;
  info.set_version(AFTERMATH_VERSION);
  info.set_device(backend.device);
  info.set_device_name(backend.description);
  for (const Operator& op : Operators()) info.add_operators(std::string(op.name));
  Config settings = config;
  for (const Setting& setting : Settings(settings)) (*info.mutable_limits())[std::string(setting.flag)] = setting.value;

  routes[wire::MethodPath(*wire::Service().FindMethodByName("Info"))] = {
      [reply = Serialize(info)](Call& call) { return std::make_unique<InfoCall>(call, reply); }};
}

}  // namespace aftermath::server
