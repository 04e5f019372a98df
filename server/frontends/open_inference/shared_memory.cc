// Triton's two shared-memory extensions, over the registry that the typed API uses too.

#include "inference/inference.pb.h"
#include "kernels/core/fail.h"
#include "server/base/status.h"
#include "server/frontends/open_inference/service.h"

namespace aftermath::server::open_inference {
namespace {

namespace api = ::inference;

// The empty name matches every region. The typed API's regions never match, so that one client's clean-up cannot take
// another's regions.
bool Matches(const RegionSpec& spec, Device location, const std::string& name) {
  return !spec.leased && spec.location == location && (name.empty() || spec.name == name);
}

// `convert` makes a RegionSpec of a request.
template <class Request, class Response, class Convert>
void AddRegister(Routes& routes, RegionRegistry& regions, Convert convert) {
  AddMethod<Request, Response>(routes, [&regions, convert](const Request& request, Response&, const Call& call) {
    RequireLocalCaller(call.is_local());
    if (request.name().empty()) throw Invalid("name: got none; expected a name for the region");
    regions.Register(convert(request));
  }).may_block = true;
}

// `describe` fills in what only this kind of region has.
template <class Request, class Response, class Describe>
void AddStatus(Routes& routes, const RegionRegistry& regions, Device location, Describe describe) {
  AddMethod<Request, Response>(routes, [=, &regions](const Request& request, Response& response, const Call& call) {
    RequireLocalCaller(call.is_local());
    for (const RegionSpec& spec : regions.List()) {
      if (!Matches(spec, location, request.name())) continue;
      auto& status = (*response.mutable_regions())[spec.name];
      status.set_name(spec.name);
      status.set_byte_size(spec.range.size);
      describe(spec, status);
    }
    if (request.name().empty() || !response.regions().empty()) return;
    throw StatusError(StatusCode::kNotFound,
                      fmt::format("there is no region of this kind named '{:.64}'", request.name()));
  });
}

// The reply, which has no fields, waits until the memory is unmapped: the caller may free it as soon as the call
// returns.
template <class Request>
void AddUnregister(Routes& routes, RegionRegistry& regions, Device location) {
  const auto unregister = [location, &regions](const ReceivedMessage& message, Call& call) {
    Request request;
    Parse(message, request);
    RequireLocalCaller(call.is_local());
    regions.Unregister([&](const RegionSpec& spec) { return Matches(spec, location, request.name()); },
                       ReplyWhenReleased(call));
  };
  routes[MethodPathOf(*Request::descriptor())] = SimpleRoute(unregister, /*may_block=*/true);
}

}  // namespace

void AddSharedMemory(Routes& routes, RegionRegistry& regions, int gpu) {
  AddRegister<api::SystemSharedMemoryRegisterRequest, api::SystemSharedMemoryRegisterResponse>(
      routes, regions, [](const auto& request) {
        return RegionSpec{request.name(), Device::kCpu, request.key(), {request.offset(), request.byte_size()}};
      });
  AddStatus<api::SystemSharedMemoryStatusRequest, api::SystemSharedMemoryStatusResponse>(
      routes, regions, Device::kCpu, [](const RegionSpec& spec, auto& status) {
        status.set_key(spec.source);
        status.set_offset(spec.range.offset);
      });
  AddUnregister<api::SystemSharedMemoryUnregisterRequest>(routes, regions, Device::kCpu);

  // The request's device_id is not used: it counts the caller's GPUs, and the handle itself says where the memory is.
  AddRegister<api::CudaSharedMemoryRegisterRequest, api::CudaSharedMemoryRegisterResponse>(
      routes, regions, [](const auto& request) {
        return RegionSpec{request.name(), Device::kCuda, request.raw_handle(), {0, request.byte_size()}};
      });
  AddStatus<api::CudaSharedMemoryStatusRequest, api::CudaSharedMemoryStatusResponse>(
      routes, regions, Device::kCuda, [gpu](const RegionSpec&, auto& status) { status.set_device_id(gpu); });
  AddUnregister<api::CudaSharedMemoryUnregisterRequest>(routes, regions, Device::kCuda);
}

}  // namespace aftermath::server::open_inference
