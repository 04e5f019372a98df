#include "server/pipeline/regions/request_regions.h"

#include <algorithm>

#include "kernels/core/fail.h"
#include "server/base/status.h"

namespace aftermath::server {
namespace {

constexpr size_t kQuotedBytes = 64;
// More than any operator has.
constexpr size_t kMaxOutputs = 64;
constexpr size_t kOutputAlignment = 256;
// Up to this size, an output reaches a caller on the host as quickly in the reply.
constexpr size_t kMaxInlineOutputBytes = 32 << 10;

}  // namespace

std::span<std::byte> RequestRegions::Resolve(std::string_view name, const RegionSlice& slice) {
  RequireLocalCaller(is_local_);
  std::shared_ptr<const Region> region = registry_.Find(slice.region);
  if (!region) {
    throw Invalid("{}: got the region {:?}; expected one that is registered", name,
                  slice.region.substr(0, kQuotedBytes));
  }
  const ByteRange range = slice.range.Within(region->bytes().size(), name);
  return used_.emplace_back(Used{std::string(name), std::move(region)})
      .region->bytes()
      .subspan(range.offset, range.size);
}

TensorView RequestRegions::AddInput(std::string_view name, DType dtype, const Shape& shape, const RegionSlice& slice) {
  const std::span<std::byte> bytes = Resolve(name, slice);
  const TensorView input{dtype, shape, bytes.data(), used_.back().region->location()};
  if (input.bytes() <= bytes.size()) return input;
  throw Invalid("{}: got {} bytes of a region; expected {} for shape {} of {}", name, bytes.size(), input.bytes(),
                shape, Name(dtype));
}

void RequestRegions::AddOutput(std::string_view name, const RegionSlice& slice) {
  name = name.substr(0, kQuotedBytes);
  if (FindOutput(name) != nullptr || destinations_.size() == kMaxOutputs) {
    throw Invalid("{:?}: got too many places for outputs; expected one for each", name);
  }
  const std::span<std::byte> bytes = Resolve(name, slice);
  destinations_.push_back({std::string(name), bytes, used_.back().region->location()});
  output_slices_.push_back(slice);
}

void RequestRegions::SetOutputSpace(const RegionSlice& slice) {
  RequireLocalCaller(is_local_);
  OutputSpace& space = output_space_.emplace(OutputSpace{slice, {}, {}});
  if (slice.region.empty()) return;
  space.bytes = Resolve("output_space", slice);
  space.location = used_.back().region->location();
}

void RequestRegions::FillOutputSpace(Job& job) {
  if (!output_space_) return;
  const OutputSpace& space = *output_space_;
  const auto is_on_gpu = [](const Input& input) { return input.location == Device::kCuda; };
  const Device location =
      space.location.value_or(std::ranges::any_of(job.plan().inputs(), is_on_gpu) ? Device::kCuda : Device::kCpu);
  const size_t max_inline_bytes = location == Device::kCpu ? kMaxInlineOutputBytes : 0;

  std::vector<std::pair<const Output*, size_t>> offsets;
  size_t end = 0;
  for (const Output& output : job.outputs()) {
    if (output.kind == OutputKind::kSummary || output.bytes() <= max_inline_bytes || FindOutput(output.name) != nullptr)
      continue;
    end = offsets.emplace_back(&output, RoundUp(end, kOutputAlignment)).second + output.bytes();
  }
  if (end > space.bytes.size()) {
    throw StatusError(StatusCode::kFailedPrecondition,
                      fmt::format("output_space: got {} bytes; the outputs need {}", space.bytes.size(), end), end);
  }

  for (const auto& [output, offset] : offsets) {
    destinations_.push_back({std::string(output->name), space.bytes.subspan(offset, output->bytes()), location});
    output_slices_.push_back({space.slice.region, {space.slice.range.offset + offset, output->bytes()}});
    job.SendTo(destinations_.back());
  }
}

const RegionSlice* RequestRegions::FindOutput(std::string_view name) const {
  const auto found = std::ranges::find(destinations_, name, &Destination::output);
  return found == destinations_.end() ? nullptr : &output_slices_[found - destinations_.begin()];
}

void RequestRegions::CheckIntact() const {
  for (const Used& used : used_) {
    if (used.region->IsIntact()) continue;
    throw Invalid("{}: its region's file has shrunk, or its file system is full; register the region again",
                  used.tensor);
  }
}

}  // namespace aftermath::server
