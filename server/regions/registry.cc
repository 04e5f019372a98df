#include "server/regions/registry.h"

#include "kernels/core/fail.h"
#include "server/regions/file_region.h"
#include "server/regions/gpu_memory.h"

namespace aftermath::server {
namespace {

constexpr size_t kLongestName = 255;

}  // namespace

void RequireLocalCaller(bool is_local) {
  if (!is_local) throw Error(ErrorCode::kPermissionDenied, "only a caller on a Unix socket may use shared regions");
}

std::shared_ptr<const Region> RegionRegistry::Map(const RegionSpec& spec) {
  const bool on_host = spec.location == Device::kCpu;
  if (!on_host && !gpu_) throw Invalid("cuda_handle: this server uses no GPU; expected a file");
  std::unique_ptr<Region> region = on_host ? MapFile(config_.shared_memory_folder, spec.source, spec.extent,
                                                     config_.max_region_bytes - host_bytes_, gpu_.has_value())
                                           : OpenCudaHandle(spec.source, spec.extent, *gpu_);
  const auto host_bytes = static_cast<int64_t>(on_host ? region->bytes().size() : 0);
  ++mapped_;
  host_bytes_ += host_bytes;
  return {region.release(), [this, host_bytes](const Region* unused) {
            delete unused;
            host_bytes_ -= host_bytes;
            --mapped_;
          }};
}

RegionSpec RegionRegistry::Register(RegionSpec spec) {
  if (spec.name.empty() || spec.name.size() > kLongestName) {
    throw Invalid("name: got {} bytes; expected 1 to {}", spec.name.size(), kLongestName);
  }
  // Requests go on finding their regions meanwhile.
  const std::scoped_lock one_at_a_time(registering_);
  if (Find(spec.name)) throw Invalid("name: got {:?}, which is already registered; expected a new one", spec.name);
  if (mapped_ >= config_.max_regions) {
    throw Exhausted("{} regions are registered, which is the limit; --max-regions raises it", config_.max_regions);
  }
  std::shared_ptr<const Region> region = Map(spec);
  spec.extent.size = region->bytes().size();
  const std::scoped_lock lock(mutex_);
  entries_.emplace(spec.name, Entry{spec, std::move(region)});
  return spec;
}

void RegionRegistry::Unregister(std::string_view name, bool leased) {
  decltype(entries_)::node_type removed;  // Unmapped after the lock is released.
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(name);
  if (found != entries_.end() && found->second.spec.leased == leased) removed = entries_.extract(found);
}

std::shared_ptr<const Region> RegionRegistry::Find(std::string_view name) const {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(name);
  return found == entries_.end() ? nullptr : found->second.region;
}

std::vector<RegionSpec> RegionRegistry::List() const {
  const std::scoped_lock lock(mutex_);
  std::vector<RegionSpec> specs;
  specs.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) specs.push_back(entry.spec);
  return specs;
}

}  // namespace aftermath::server
