#include "server/pipeline/regions/registry.h"

#include "kernels/core/fail.h"
#include "server/pipeline/regions/file_region.h"
#include "server/pipeline/regions/gpu_memory.h"

namespace aftermath::server {
namespace {

constexpr size_t kMaxNameBytes = 255;

int64_t HostBytes(const Region& region) { return region.location() == Device::kCpu ? std::ssize(region.bytes()) : 0; }

}  // namespace

void RequireLocalCaller(bool is_local) {
  if (!is_local) throw Error(ErrorCode::kPermissionDenied, "only a caller on a Unix socket may use shared regions");
}

std::unique_ptr<Region> RegionRegistry::Map(const RegionSpec& spec) const {
  if (spec.location == Device::kCpu) {
    return MapFile(config_.shared_memory_folder, spec.source, spec.range, config_.max_region_bytes - host_bytes_,
                   gpu_.has_value());
  }
  if (!gpu_) throw Invalid("cuda_handle: this server uses no GPU; expected a file");
  return OpenCudaHandle(spec.source, spec.range, *gpu_);
}

void RegionRegistry::Unmap(uint64_t id, const Region* region) {
  const int64_t host_bytes = HostBytes(*region);
  delete region;
  host_bytes_ -= host_bytes;
  decltype(mappings_)::node_type finished;  // Releases the waiters after the lock.
  const std::scoped_lock lock(mutex_);
  finished = mappings_.extract(id);
}

RegionSpec RegionRegistry::Register(RegionSpec spec) {
  if (spec.name.empty() || spec.name.size() > kMaxNameBytes) {
    throw Invalid("name: got {} bytes; expected 1 to {}", spec.name.size(), kMaxNameBytes);
  }
  // Mapping is slow, so it holds a lock of its own, and requests go on finding their regions meanwhile.
  const std::scoped_lock one_at_a_time(registering_);
  if (Find(spec.name)) throw Invalid("name: got {:?}, which is already registered; expected a new one", spec.name);
  if (mapped() >= config_.max_regions) {
    throw Exhausted("{} regions are registered, which is the limit; --max-regions raises it", config_.max_regions);
  }
  spec.id = ++last_id_;
  const Region* mapped = Map(spec).release();
  host_bytes_ += HostBytes(*mapped);
  const std::shared_ptr<const Region> region(mapped, std::bind_front(&RegionRegistry::Unmap, this, spec.id));
  spec.range.size = region->bytes().size();
  const std::scoped_lock lock(mutex_);
  mappings_.emplace(spec.id, Mapping{spec, {}});
  registered_.emplace(spec.name, Registered{spec.id, region});
  return spec;
}

void RegionRegistry::Unregister(const std::function<bool(const RegionSpec&)>& selects,
                                const std::shared_ptr<void>& until_unmapped) {
  decltype(registered_) removed;  // Unmapped after the lock is released.
  const std::scoped_lock lock(mutex_);
  for (auto& [id, mapping] : mappings_) {
    if (!selects(mapping.spec)) continue;
    if (until_unmapped) mapping.waiters.push_back(until_unmapped);
    const auto found = registered_.find(mapping.spec.name);
    if (found != registered_.end() && found->second.id == id) removed.insert(registered_.extract(found));
  }
}

std::shared_ptr<const Region> RegionRegistry::Find(std::string_view name) const {
  const std::scoped_lock lock(mutex_);
  const auto found = registered_.find(name);
  return found == registered_.end() ? nullptr : found->second.region;
}

std::vector<RegionSpec> RegionRegistry::List() const {
  const std::scoped_lock lock(mutex_);
  std::vector<RegionSpec> specs;
  specs.reserve(registered_.size());
  for (const auto& [name, entry] : registered_) specs.push_back(mappings_.at(entry.id).spec);
  return specs;
}

int RegionRegistry::mapped() const {
  const std::scoped_lock lock(mutex_);
  return static_cast<int>(mappings_.size());
}

}  // namespace aftermath::server
