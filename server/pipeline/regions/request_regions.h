#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/runtime/job.h"
#include "server/pipeline/regions/registry.h"

namespace aftermath::server {

// Where a tensor lies in a region.
struct RegionSlice {
  std::string region;
  ByteRange range;
};

// One request's use of regions, which stay mapped for as long as it lives. Every method throws an Error that names the
// tensor if the caller may not use regions, or the slice is not inside one.
class RequestRegions {
 public:
  RequestRegions(const RegionRegistry& registry, bool caller_is_local)
      : registry_(registry), is_local_(caller_is_local) {}

  // Returns a view of the input that points into its region.
  TensorView AddInput(std::string_view name, DType dtype, const Shape& shape, const RegionSlice& slice);
  void AddOutput(std::string_view name, const RegionSlice& slice);
  // A slice without a region's name has no bytes.
  void SetOutputSpace(const RegionSlice& slice);
  // Sends the job's large dense outputs that have no destination yet to the output space, if the request has one.
  // If they do not fit, throws a StatusError with the bytes that they need.
  void FillOutputSpace(Job& job);

  [[nodiscard]] const std::vector<Destination>& destinations() const { return destinations_; }
  // Null for an output that goes in the reply.
  [[nodiscard]] const RegionSlice* FindOutput(std::string_view name) const;

  // After the run: throws if a region's owner has taken memory away.
  void CheckIntact() const;

 private:
  struct Used {
    std::string tensor;
    std::shared_ptr<const Region> region;
  };

  struct OutputSpace {
    RegionSlice slice;
    std::span<std::byte> bytes;
    std::optional<Device> location;
  };

  std::span<std::byte> Resolve(std::string_view name, const RegionSlice& slice);

  const RegionRegistry& registry_;
  const bool is_local_;
  std::vector<Used> used_;
  std::vector<Destination> destinations_;
  std::vector<RegionSlice> output_slices_;
  std::optional<OutputSpace> output_space_;
};

}  // namespace aftermath::server
