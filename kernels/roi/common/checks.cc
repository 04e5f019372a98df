#include "kernels/roi/common/checks.h"

#include <algorithm>
#include <limits>

#include "kernels/core/fail.h"

namespace aftermath::roi {
namespace {

// Counts an empty axis as 1, because kernels still multiply the other sizes in 32 bits.
int64_t ProductOfFilled(std::span<const int64_t> sizes) {
  int64_t product = 1;
  for (const int64_t size : sizes) product = Product({product, std::max<int64_t>(size, 1)});
  return product;
}

}  // namespace

Features ReadFeatures(ArgumentReader& reader, const Input& features, const BoolField& channels_last) {
  const bool last = reader.Read(channels_last);
  const Shape& shape = features.shape;
  if (shape.rank() != 4) throw Invalid("features: got shape {}; expected {}", shape, last ? "[N,H,W,C]" : "[N,C,H,W]");
  reader.CheckImages(features, shape[0]);
  const auto size = [&](int first_axis, int last_axis) {
    return static_cast<int>(shape[last ? last_axis : first_axis]);
  };
  const Features sizes{{nullptr, features.dtype}, shape[0], size(1, 3), size(2, 1), size(3, 2), last};
  CheckMap(features, sizes.channels, sizes.height, sizes.width);
  return CollapsedIfEmpty(sizes);
}

Features CollapsedIfEmpty(Features map) {
  if (map.height == 0 || map.width == 0) map.height = map.width = 0;
  return map;
}

void CheckMap(const Input& input, int64_t channels, int64_t height, int64_t width) {
  if (std::max(height, width) > Features::kMaxSide) {
    throw Invalid("{}: got shape {}; expected a height and width of at most {}", input.name, input.shape,
                  Features::kMaxSide);
  }
  if (ProductOfFilled(std::array{channels, height, width}) > Features::kMaxImageValues) {
    throw Exhausted("{}: shape {} is past the limit of {} values in one map, which no setting raises", input.name,
                    input.shape, Features::kMaxImageValues);
  }
}

void CheckValues(const Output& output, int64_t parts, std::string_view part, const Limits& limits) {
  // The limit on memory, which the job checks, makes the more useful message.
  if (parts == 0 || static_cast<int64_t>(output.bytes()) > limits.request_bytes) return;
  if (output.capacity.elements() / parts <= Features::kMaxImageValues) return;
  throw Exhausted("{}: shape {} is past the limit of {} values for one {}, which no setting raises", output.name,
                  output.capacity, Features::kMaxImageValues, part);
}

void CheckRoiCount(const Input& rois) {
  constexpr int64_t kMaxRois = 1 << 30;
  if (ProductOfFilled(rois.shape.sizes().first(rois.shape.rank() - 1)) <= kMaxRois) return;
  throw Exhausted("rois: shape {} is past the limit of {} RoIs, which no setting raises", rois.shape, kMaxRois);
}

int ReadSamplingRatio(ArgumentReader& reader, const IntField& sampling_ratio, int64_t values) {
  const int ratio = std::max(reader.Read(sampling_ratio), 0);
  const Limits& limits = reader.target().limits;
  if (Product({values, ratio, ratio}) > limits.samples) throw TooManySamples(limits);
  if (Product({ratio, ratio}) > MaxBinSamples(limits)) {
    throw TooManyBinSamples(fmt::format("sampling_ratio: {}", ratio), limits);
  }
  return ratio;
}

int64_t MaxBinSamples(const Limits& limits) {
  constexpr int64_t kFraction = 4096;
  return std::clamp<int64_t>(limits.samples / kFraction, Limits().samples / kFraction, kIntMax);
}

Error TooManySamples(const Limits& limits) {
  return PastLimit(Limit::kSamples, "rois: their samples are past the limit of {} for a request", limits.samples);
}

Error TooManyBinSamples(std::string_view what, const Limits& limits) {
  return PastLimit(Limit::kSamples, "{} is past the limit of {} samples in one bin", what, MaxBinSamples(limits));
}

}  // namespace aftermath::roi
