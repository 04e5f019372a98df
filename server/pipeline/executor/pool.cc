#include "server/pipeline/executor/pool.h"

#include <algorithm>

namespace aftermath::server {
namespace {

// The pages are touched here, so that no request pays for page faults.
Memory Staging(Device device, size_t bytes) {
  Memory memory = device == Device::kCuda ? Memory::Pinned(bytes) : Memory::Host(bytes);
  std::ranges::fill(memory.span(), std::byte{0});
  return memory;
}

Memory Workspace(Device device, size_t bytes) { return device == Device::kCuda ? Memory::OnGpu(bytes) : Memory(); }

}  // namespace

Slot::Slot(Device device, size_t bytes) : host_(Staging(device, bytes)), device_(Workspace(device, bytes)) {
  if (device == Device::kCuda) stream_.emplace(CudaStream::Priority::kUrgent);
}

LargePool::LargePool(Device device, size_t bytes, size_t staging_bytes)
    : staging_(Staging(device, std::min(bytes, staging_bytes))),
      device_(Workspace(device, RoundUp(bytes, Carver::kAlignment))),
      ranges_(RoundUp(bytes, Carver::kAlignment)),
      staging_ranges_(staging_.span().size()) {}

std::optional<LargePool::Lease> LargePool::Reserve(const MemoryNeeds& needs) {
  const std::optional<size_t> start = ranges_.Allocate(std::max(needs.host_bytes, needs.device_bytes));
  if (!start) return std::nullopt;
  const std::optional<size_t> staging_start = staging_ranges_.Allocate(needs.host_bytes);
  Arena arena;
  if (staging_start) arena.host = staging_.data() + *staging_start;
  if (device_.data() != nullptr) arena.device = device_.data() + *start;
  arena.host_is_pinned = arena.host != nullptr && arena.device != nullptr;
  return Lease{*start, staging_start, arena};
}

void LargePool::Release(const Lease& lease) {
  ranges_.Free(lease.start);
  if (lease.staging_start) staging_ranges_.Free(*lease.staging_start);
}

}  // namespace aftermath::server
