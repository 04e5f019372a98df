#pragma once

#include <memory>
#include <optional>
#include <stdexcept>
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

// Tells a caller how much room the outputs need. Clients ask on purpose, so it is nobody's failure.
struct OutputSpaceTooSmall : std::runtime_error {
  OutputSpaceTooSmall(uint64_t offered, uint64_t needed);

  uint64_t needed_bytes;
};

// One request's use of regions, which stay mapped for as long as it lives. Every method throws an Error that names the
// tensor if the caller may not use regions, or the place is not inside one.
class RegionUse {
 public:
  RegionUse(const RegionRegistry& registry, bool caller_is_local) : registry_(registry), is_local_(caller_is_local) {}

  // The input, with its data.
  TensorView AddInput(std::string_view name, DType dtype, const Shape& shape, const SharedPlace& place);
  void AddOutput(std::string_view name, const SharedPlace& place);
  // A place without a region's name has no bytes.
  void SetOutputSpace(const SharedPlace& place);
  // Sends the job's large dense outputs that have no place yet to the output space, if the request has one.
  // Throws OutputSpaceTooSmall if they do not fit.
  void FillOutputSpace(Job& job);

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

  struct OutputSpace {
    SharedPlace place;
    std::span<std::byte> bytes;
    std::optional<Device> location;
  };

  std::span<std::byte> Resolve(std::string_view name, const SharedPlace& place);

  const RegionRegistry& registry_;
  const bool is_local_;
  std::vector<Used> used_;
  std::vector<Destination> destinations_;
  std::vector<SharedPlace> output_places_;
  std::optional<OutputSpace> output_space_;
};

}  // namespace aftermath::server
