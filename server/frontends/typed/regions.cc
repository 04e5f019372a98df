// RegisterRegion and UnregisterRegion. A region lasts no longer than the call that registered it, which the transport
// ends when the caller's connection closes.

#include <random>

#include "aftermath/v1/transport.pb.h"
#include "server/frontends/codec/messages.h"
#include "server/frontends/typed/service.h"

namespace aftermath::server::typed {
namespace {

// Other callers cannot guess the name, and a restarted server does not repeat it.
std::string RandomName() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}", random(), random(), random());
}

class RegisterHandler final : public Handler {
 public:
  RegisterHandler(Call& call, RegionRegistry& registry) : Handler(call), registry_(registry) {}

  // The name may belong to a later region by now, so this goes by the id.
  ~RegisterHandler() override {
    if (id_) registry_.Unregister([this](const RegionSpec& spec) { return spec.id == *id_; });
  }

  void OnMessage(ReceivedMessage& message) override {
    RequireLocalCaller(call().is_local());
    if (call().admission().draining()) throw Error(ErrorCode::kUnavailable, "the server is stopping");
    v1::RegisterRegionRequest request;
    ParseKnownFields(message, request);
    if (!request.has_file() && !request.has_cuda_handle()) throw Invalid("got no memory; expected file or cuda_handle");
    const RegionSpec spec = registry_.Register({.name = request.name().empty() ? RandomName() : request.name(),
                                                .location = request.has_file() ? Device::kCpu : Device::kCuda,
                                                .source = request.has_file() ? request.file() : request.cuda_handle(),
                                                .range = {request.offset(), request.size()},
                                                .leased = true});
    id_ = spec.id;
    v1::RegisterRegionResponse response;
    response.set_name(spec.name);
    response.set_size(spec.range.size);
    call().Write(Serialize(response));
  }

 private:
  RegionRegistry& registry_;
  std::optional<uint64_t> id_;
};

void Unregister(RegionRegistry& registry, const ReceivedMessage& message, Call& call) {
  RequireLocalCaller(call.is_local());
  v1::UnregisterRegionRequest request;
  ParseKnownFields(message, request);
  registry.Unregister([&](const RegionSpec& spec) { return spec.leased && spec.name == request.name(); },
                      ReplyWhenReleased(call));
}

}  // namespace

void AddRegions(Routes& routes, RegionRegistry& registry) {
  routes[MethodPath("RegisterRegion")] = {
      .make_handler = [&registry](Call& call) { return std::make_unique<RegisterHandler>(call, registry); },
      .may_block = true};
  routes[MethodPath("UnregisterRegion")] =
      SimpleRoute(std::bind_front(Unregister, std::ref(registry)), /*may_block=*/true);
}

}  // namespace aftermath::server::typed
