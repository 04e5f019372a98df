#include "server/regions/region_use.h"

#include <algorithm>

#include "kernels/core/fail.h"

namespace aftermath::server {
namespace {

constexpr size_t kQuotedBytes = 64;
// More than any operator has.
constexpr size_t kMostOutputs = 64;

}  // namespace

std::span<std::byte> RegionUse::Resolve(std::string_view name, const SharedPlace& place) {
  RequireLocalCaller(is_local_);
  std::shared_ptr<const Region> region = registry_.Find(place.region);
  if (!region) {
    throw Invalid("{}: got the region {:?}; expected one that is registered", name,
                  place.region.substr(0, kQuotedBytes));
  }
  const Extent extent = place.extent.Within(region->bytes().size(), name);
  return used_.emplace_back(Used{std::string(name), std::move(region)})
      .region->bytes()
      .subspan(extent.offset, extent.size);
}

TensorView RegionUse::AddInput(std::string_view name, DType dtype, const Shape& shape, const SharedPlace& place) {
  const std::span<std::byte> room = Resolve(name, place);
  const TensorView input{dtype, shape, room.data(), used_.back().region->location()};
  if (input.bytes() <= room.size()) return input;
  throw Invalid("{}: got {} bytes of a region; expected {} for shape {} of {}", name, room.size(), input.bytes(), shape,
                Name(dtype));
}

void RegionUse::AddOutput(std::string_view name, const SharedPlace& place) {
  name = name.substr(0, kQuotedBytes);
  if (FindOutput(name) != nullptr || destinations_.size() == kMostOutputs) {
    throw Invalid("{:?}: got too many places for outputs; expected one for each", name);
  }
  const std::span<std::byte> room = Resolve(name, place);
  destinations_.push_back({std::string(name), room, used_.back().region->location()});
  output_places_.push_back(place);
}

const SharedPlace* RegionUse::FindOutput(std::string_view name) const {
  const auto found = std::ranges::find(destinations_, name, &Destination::output);
  return found == destinations_.end() ? nullptr : &output_places_[found - destinations_.begin()];
}

void RegionUse::CheckIntact() const {
  for (const Used& used : used_) {
    if (used.region->IsIntact()) continue;
    throw Invalid("{}: its region's file has shrunk, or its file system is full; register the region again",
                  used.tensor);
  }
}

}  // namespace aftermath::server
