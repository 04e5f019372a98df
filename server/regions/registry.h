// The regions that are registered, for every protocol.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/config.h"
#include "server/regions/region.h"

namespace aftermath::server {

// What a caller asks to register.
struct RegionSpec {
  std::string name;
  Device location = Device::kCpu;
  // For the CPU a file's name, with or without a leading slash. For the GPU the bytes of a cudaIpcMemHandle_t.
  std::string source;
  Extent extent;
  // Belongs to a call of the typed API, and goes only with that call.
  bool leased = false;
};

// Throws PERMISSION_DENIED unless the caller is on a Unix socket. Comes before anything that concerns regions.
void RequireLocalCaller(bool is_local);

// Thread-safe.
class RegionRegistry {
 public:
  // `gpu` is the server's, if it uses one.
  RegionRegistry(const Config& config, std::optional<int> gpu) : config_(config), gpu_(gpu) {}

  // Maps and pins the memory, which takes milliseconds, and returns the spec with its size filled in. Throws if the
  // name is taken, the memory is not what a region may be, or a limit is reached.
  RegionSpec Register(RegionSpec spec);
  // Frees the name at once, and the memory when no request uses it. Does nothing unless `leased` matches the region's.
  void Unregister(std::string_view name, bool leased = false);

  // Null if there is none of that name.
  [[nodiscard]] std::shared_ptr<const Region> Find(std::string_view name) const;
  [[nodiscard]] std::vector<RegionSpec> List() const;
  // Counts those that only requests still hold, too.
  [[nodiscard]] int mapped() const { return mapped_; }

 private:
  struct Entry {
    RegionSpec spec;
    std::shared_ptr<const Region> region;
  };

  std::shared_ptr<const Region> Map(const RegionSpec& spec);

  const Config& config_;
  const std::optional<int> gpu_;
  std::atomic<int> mapped_ = 0;
  std::atomic<int64_t> host_bytes_ = 0;
  std::mutex registering_;
  mutable std::mutex mutex_;
  std::map<std::string, Entry, std::less<>> entries_;
};

}  // namespace aftermath::server
