#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/runtime/job.h"
#include "server/regions/registry.h"

namespace aftermath::server {

// Where a tensor lies in a region.
struct SharedPlace {
  std::string region;
  Extent extent;
};

// One request's use of regions, which stay mapped for as long as it lives. Every method throws an Error that names the
// tensor if the caller may not use regions, or the place is not inside one.
class RegionUse {
 public:
  RegionUse(const RegionRegistry& registry, bool caller_is_local) : registry_(registry), is_local_(caller_is_local) {}

  // The input, with its data.
  TensorView AddInput(std::string_view name, DType dtype, const Shape& shape, const SharedPlace& place);
  void AddOutput(std::string_view name, const SharedPlace& place);

  [[nodiscard]] const std::vector<Destination>& destinations() const { return destinations_; }
  // Null for an output that goes in the reply.
  [[nodiscard]] const SharedPlace* FindOutput(std::string_view name) const;

  // After the run: throws if a region's owner has taken memory away.
  void CheckIntact() const;

 private:
  struct Used {
    std::string tensor;
    std::shared_ptr<const Region> region;
  };

  std::span<std::byte> Resolve(std::string_view name, const SharedPlace& place);

  const RegionRegistry& registry_;
  const bool is_local_;
  std::vector<Used> used_;
  std::vector<Destination> destinations_;
  std::vector<SharedPlace> output_places_;
};

}  // namespace aftermath::server
