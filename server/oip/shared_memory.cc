// Triton's two shared-memory extensions, over the registry that the typed API uses too.

#include <algorithm>

#include "inference/inference.pb.h"
#include "kernels/core/fail.h"
#include "server/oip/service.h"
#include "server/rpc/status.h"

namespace aftermath::server::oip {
namespace {

namespace api = ::inference;

// All of them for the empty name. Those of the typed API stay out, lest one client's clean-up take another's regions.
std::vector<RegionSpec> Select(const RegionRegistry& regions, Device location, const std::string& name,
                               const Call& call) {
  RequireLocalCaller(call.is_local());
  std::vector<RegionSpec> specs = regions.List();
  std::erase_if(specs, [&](const RegionSpec& spec) {
    return spec.leased || spec.location != location || (!name.empty() && spec.name != name);
  });
  return specs;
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
    for (const RegionSpec& spec : Select(regions, location, request.name(), call)) {
      auto& status = (*response.mutable_regions())[spec.name];
      status.set_name(spec.name);
      status.set_byte_size(spec.extent.size);
      describe(spec, status);
    }
    if (request.name().empty() || !response.regions().empty()) return;
    throw StatusError(grpc::NOT_FOUND, fmt::format("there is no region of this kind named '{:.64}'", request.name()));
  });
}

template <class Request, class Response>
void AddUnregister(Routes& routes, RegionRegistry& regions, Device location) {
  AddMethod<Request, Response>(routes, [=, &regions](const Request& request, Response&, const Call& call) {
    for (const RegionSpec& spec : Select(regions, location, request.name(), call)) regions.Unregister(spec.name);
  }).may_block = true;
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
        status.set_offset(spec.extent.offset);
      });
  AddUnregister<api::SystemSharedMemoryUnregisterRequest, api::SystemSharedMemoryUnregisterResponse>(routes, regions,
                                                                                                     Device::kCpu);

  // The request's device_id is not used: it counts the caller's GPUs, and the handle itself says where the memory is.
  AddRegister<api::CudaSharedMemoryRegisterRequest, api::CudaSharedMemoryRegisterResponse>(
      routes, regions, [](const auto& request) {
        return RegionSpec{request.name(), Device::kCuda, request.raw_handle(), {0, request.byte_size()}};
      });
  AddStatus<api::CudaSharedMemoryStatusRequest, api::CudaSharedMemoryStatusResponse>(
      routes, regions, Device::kCuda, [gpu](const RegionSpec&, auto& status) { status.set_device_id(gpu); });
  AddUnregister<api::CudaSharedMemoryUnregisterRequest, api::CudaSharedMemoryUnregisterResponse>(routes, regions,
                                                                                                 Device::kCuda);
}

}  // namespace aftermath::server::oip
