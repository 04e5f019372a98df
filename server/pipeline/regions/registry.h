// The regions that are registered, for every protocol.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/base/config.h"
#include "server/pipeline/regions/region.h"

namespace aftermath::server {

// What a caller asks to register.
struct RegionSpec {
  std::string name;
  Device location = Device::kCpu;
  // For the CPU a file's name, with or without a leading slash. For the GPU the bytes of a cudaIpcMemHandle_t.
  std::string source;
  ByteRange range;
  // Set for a region of the typed API, which lasts no longer than its call. Each protocol unregisters only its own.
  bool leased = false;
  // Set by Register, and never repeated.
  uint64_t id = 0;
};

// Throws PERMISSION_DENIED unless the caller is on a Unix socket. Call it before anything else about regions.
void RequireLocalCaller(bool is_local);

// Thread-safe.
class RegionRegistry {
 public:
  // `gpu` is the server's, if it uses one.
  RegionRegistry(const Config& config, std::optional<int> gpu) : config_(config), gpu_(gpu) {}

  // Maps and pins the memory, which takes milliseconds, and returns the spec with its size filled in. Throws if the
  // name is taken, the memory is not what a region may be, or a limit is reached.
  RegionSpec Register(RegionSpec spec);
  // Frees the names of the selected regions at once, and unmaps each when no request uses it. `until_unmapped` is kept
  // until all are unmapped, including selected regions that had been unregistered already.
  void Unregister(const std::function<bool(const RegionSpec&)>& selects,
                  const std::shared_ptr<void>& until_unmapped = nullptr);

  // Null if there is none of that name.
  [[nodiscard]] std::shared_ptr<const Region> Find(std::string_view name) const;
  [[nodiscard]] std::vector<RegionSpec> List() const;
  // The regions that are registered, and those that requests still hold.
  [[nodiscard]] int mapped() const;

 private:
  struct Mapping {
    RegionSpec spec;
    std::vector<std::shared_ptr<void>> waiters;
  };
  struct Registered {
    uint64_t id;
    std::shared_ptr<const Region> region;
  };

  [[nodiscard]] std::unique_ptr<Region> Map(const RegionSpec& spec) const;
  void Unmap(uint64_t id, const Region* region);

  const Config& config_;
  const std::optional<int> gpu_;
  std::atomic<int64_t> host_bytes_ = 0;
  std::mutex registering_;
  uint64_t last_id_ = 0;
  mutable std::mutex mutex_;
  std::map<uint64_t, Mapping> mappings_;
  std::map<std::string, Registered, std::less<>> registered_;
};

}  // namespace aftermath::server
