#include "server/regions/region_use.h"

#include <algorithm>

#include "kernels/core/fail.h"

namespace aftermath::server {
namespace {

constexpr size_t kQuotedBytes = 64;
// More than any operator has.
constexpr size_t kMostOutputs = 64;
constexpr size_t kOutputAlignment = 256;
// Up to this size, an output reaches a caller on the host as quickly in the reply.
constexpr size_t kLargestInlineOutput = 32 << 10;

}  // namespace

OutputSpaceTooSmall::OutputSpaceTooSmall(uint64_t offered, uint64_t needed)
    : std::runtime_error(fmt::format("output_space: got {} bytes; the outputs need {}", offered, needed)),
      needed_bytes(needed) {}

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

void RegionUse::SetOutputSpace(const SharedPlace& place) {
  RequireLocalCaller(is_local_);
  OutputSpace& space = output_space_.emplace(OutputSpace{place, {}, {}});
  if (place.region.empty()) return;
  space.bytes = Resolve("output_space", place);
  space.location = used_.back().region->location();
}

void RegionUse::FillOutputSpace(Job& job) {
  if (!output_space_) return;
  const OutputSpace& space = *output_space_;
  const auto is_on_gpu = [](const Input& input) { return input.location == Device::kCuda; };
  const Device location =
      space.location.value_or(std::ranges::any_of(job.plan().inputs(), is_on_gpu) ? Device::kCuda : Device::kCpu);
  const size_t largest_inline = location == Device::kCpu ? kLargestInlineOutput : 0;

  std::vector<std::pair<const Output*, size_t>> offsets;
  size_t end = 0;
  for (const Output& output : job.outputs()) {
    if (output.kind == OutputKind::kSummary || output.bytes() <= largest_inline || FindOutput(output.name) != nullptr)
      continue;
    end = offsets.emplace_back(&output, RoundUp(end, kOutputAlignment)).second + output.bytes();
  }
  if (end > space.bytes.size()) throw OutputSpaceTooSmall(space.bytes.size(), end);

  for (const auto& [output, offset] : offsets) {
    destinations_.push_back({std::string(output->name), space.bytes.subspan(offset, output->bytes()), location});
    output_places_.push_back({space.place.region, {space.place.extent.offset + offset, output->bytes()}});
    job.SendTo(destinations_.back());
  }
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
