// RegisterRegion. The region lasts as long as the call, which gRPC ends when the caller's connection closes.

#include <random>

#include "aftermath/v1/transport.pb.h"
#include "proto/wire/schema.h"
#include "server/services/services.h"

namespace aftermath::server {
namespace {

// Other callers cannot guess it, and a restarted server does not repeat it.
std::string RandomName() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}", random(), random(), random());
}

class RegionCall final : public Handler {
 public:
  RegionCall(Call& call, RegionRegistry& registry) : Handler(call), registry_(registry) {}
  ~RegionCall() override { registry_.Unregister(name_, /*leased=*/true); }

  void OnMessage(grpc::ByteBuffer& message) override {
    RequireLocalCaller(call().is_local());
    if (call().draining()) throw Error(ErrorCode::kUnavailable, "the server is stopping");
    v1::RegisterRegionRequest request;
    Parse(message, request);
    if (!request.GetReflection()->GetUnknownFields(request).empty()) {
      throw Invalid("RegisterRegionRequest: got an unknown field; the client may be newer than the server");
    }
    if (!request.has_file() && !request.has_cuda_handle()) throw Invalid("got no memory; expected file or cuda_handle");
    const RegionSpec spec = registry_.Register({.name = request.name().empty() ? RandomName() : request.name(),
                                                .location = request.has_file() ? Device::kCpu : Device::kCuda,
                                                .source = request.has_file() ? request.file() : request.cuda_handle(),
                                                .extent = {request.offset(), request.size()},
                                                .leased = true});
    name_ = spec.name;
    v1::RegisterRegionResponse response;
    response.set_name(spec.name);
    response.set_size(spec.extent.size);
    call().Write(Serialize(response));
  }

 private:
  RegionRegistry& registry_;
  std::string name_;
};

}  // namespace

void AddRegions(Routes& routes, RegionRegistry& registry) {
  routes[wire::MethodPath(*wire::Service().FindMethodByName("RegisterRegion"))] = {
      .make_handler = [&registry](Call& call) { return std::make_unique<RegionCall>(call, registry); },
      .may_block = true};
}

}  // namespace aftermath::server
