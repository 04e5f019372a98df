#include "client/shrink.h"

#include <strings.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <ranges>
#include <vector>

#include "aftermath/v1/detect.pb.h"
#include "client/parts.h"

namespace aftermath::client {
namespace {

template <class T>
const T* Find(const Request& request, const std::string& field) {
  const auto found = request.values().find(field);
  return found == request.values().end() ? nullptr : std::get_if<T>(&found->second);
}

double Number(const Request& request, const std::string& field, double fallback) {
  if (const auto* whole = Find<int64_t>(request, field)) return static_cast<double>(*whole);
  if (const auto* flag = Find<bool>(request, field)) return *flag ? 1 : 0;
  const auto* number = Find<double>(request, field);
  return number != nullptr ? *number : fallback;
}

// Whether the head may not be what its layout's rule describes. A preset may hold any parameter.
bool HasOtherForm(const Request& request) {
  constexpr std::array kFields = {"anchor_indices", "preset",       "boxes",   "objectness",      "extras",
                                  "softmax",        "extras_first", "strides", "anchors_per_cell"};
  return std::ranges::any_of(kFields, [&](const char* field) { return request.Has(field); });
}

// Null for a layout that is sent whole.
const v1::ShrinkRule* RuleOf(const Request& request) {
  const auto* name = Find<std::string>(request, "layout");
  const google::protobuf::EnumDescriptor& layouts = *v1::DetectRequest::Layout_descriptor();
  for (int i = 0; name != nullptr && i < layouts.value_count(); ++i) {
    const auto& options = layouts.value(i)->options();
    if (strcasecmp(name->c_str(), std::string(layouts.value(i)->name()).c_str()) != 0) continue;
    const v1::ShrinkRule& rule = options.GetExtension(v1::shrink_rule);
    if (options.HasExtension(v1::shrink_rule) && !rule.deltas()) return &rule;
  }
  return nullptr;
}

float LowestThreshold(const Request& request, const v1::ShrinkRule& rule) {
  const auto* numbers = Find<std::vector<double>>(request, "class_thresholds");
  const auto* wholes = Find<std::vector<int64_t>>(request, "class_thresholds");
  if (numbers != nullptr && !numbers->empty()) return static_cast<float>(std::ranges::min(*numbers));
  if (wholes != nullptr && !wholes->empty()) return static_cast<float>(std::ranges::min(*wholes));
  return static_cast<float>(Number(request, "score_threshold", rule.score_threshold()));
}

double GridAnchors(const Request& request, const v1::ShrinkRule& rule) {
  double anchors = 0;
  for (const int stride : rule.strides()) {
    anchors +=
        std::ceil(Number(request, "input_height", 0) / stride) * std::ceil(Number(request, "input_width", 0) / stride);
  }
  return anchors;
}

// A head, read as the server will read it.
struct Head {
  const Tensor& tensor;
  const v1::ShrinkRule& rule;
  int64_t images;
  int64_t anchors;
  int64_t channels;
  int64_t classes;
  bool channels_last;

  [[nodiscard]] int64_t Position(int64_t image, int64_t anchor, int64_t channel) const {
    return image * anchors * channels + (channels_last ? anchor * channels + channel : channel * anchors + anchor);
  }
};

std::optional<Head> ReadHead(const Request& request) {
  const auto* tensor = Find<Tensor>(request, "head");
  const v1::ShrinkRule* rule = RuleOf(request);
  if (tensor == nullptr || rule == nullptr) return std::nullopt;
  const Shape& shape = tensor->shape();
  if (tensor->region() || !IsFloat(tensor->dtype()) || tensor->bytes().size() <= kTooSmallToShrink) return std::nullopt;
  if (shape.size() != 2 && shape.size() != 3) return std::nullopt;

  const auto* prototypes = Find<Tensor>(request, "prototypes");
  const int64_t coefficients = prototypes != nullptr && prototypes->shape().size() >= 3
                                   ? prototypes->shape().rbegin()[Number(request, "channels_last", 0) != 0 ? 0 : 2]
                                   : 0;
  const double needed =
      Number(request, "num_keypoints", 0) * Number(request, "keypoint_dims", 3) + Number(request, "oriented", 0);
  const double extras = Number(request, "extra_channels", std::max(needed, static_cast<double>(coefficients)));
  const double classes = Number(request, "num_classes", 0);
  const double channels = rule->first_class() + classes + extras;
  const bool last_fits = static_cast<double>(shape.back()) == channels;
  const bool other_fits = static_cast<double>(shape.rbegin()[1]) == channels;
  if (!(classes >= 1 && extras >= 0) || (!last_fits && !other_fits)) return std::nullopt;

  const bool channels_last = rule->channels_first() ? !other_fits : last_fits;
  const int64_t anchors = shape.rbegin()[channels_last ? 1 : 0];
  if (!rule->strides().empty() && static_cast<double>(anchors) != GridAnchors(request, *rule)) return std::nullopt;
  return Head{*tensor,
              *rule,
              shape.size() == 3 ? shape[0] : 1,
              anchors,
              static_cast<int64_t>(channels),
              static_cast<int64_t>(classes),
              channels_last};
}

template <class Work>
void ForEachImage(const Head& head, const Work& work) {
  const auto parts = std::min(static_cast<int64_t>(PartsFor(head.tensor.bytes().size())), head.images);
  ForEachPart(parts, [&](size_t part) {
    for (auto image = static_cast<int64_t>(part); image < head.images; image += parts) work(image);
  });
}

template <DType kType>
using Bits = std::conditional_t<kType == DType::kFp32, int32_t, int16_t>;

template <DType kType>
Bits<kType> LoadBits(const std::byte* elements, int64_t position) {
  Bits<kType> bits = 0;
  std::memcpy(&bits, elements + position * sizeof(bits), sizeof(bits));
  return bits;
}

// Without branches, so that the loops below become vector code.
template <DType kType>
float Widen(Bits<kType> stored) {
  const auto bits = uint32_t{static_cast<std::make_unsigned_t<Bits<kType>>>(stored)};
  if constexpr (kType != DType::kFp16) return std::bit_cast<float>(kType == DType::kFp32 ? bits : bits << 16);
  const auto magnitude = static_cast<int32_t>(bits & 0x7fffU);
  const auto subnormal = std::bit_cast<int32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  const int32_t normal = (magnitude << 13) + ((magnitude >= 0x7c00 ? 255 - 31 : 127 - 15) << 23);
  const int32_t is_subnormal = -static_cast<int32_t>(magnitude < 0x400);
  return std::bit_cast<float>((bits & 0x8000U) << 16 | (subnormal & is_subnormal) | (normal & ~is_subnormal));
}

// The bits of the largest number that is not above `threshold`, which is not negative.
template <DType kType>
Bits<kType> LargestFailing(float threshold) {
  const auto magnitudes = std::views::iota(Bits<kType>{0}, std::numeric_limits<Bits<kType>>::max());
  const auto fails = [&](Bits<kType> bits) { return Widen<kType>(bits) <= threshold; };
  return static_cast<Bits<kType>>(std::ranges::partition_point(magnitudes, fails) - magnitudes.begin() - 1);
}

// Nonzero for each anchor of the image that ShrinkRule does not allow to be left out.
template <DType kType, bool kHasObjectness>
std::vector<int32_t> FindPossible(const Head& head, int64_t image, float threshold) {
  const std::byte* const elements = head.tensor.bytes().data();
  const int64_t first_class = head.rule.first_class();
  const int64_t anchors = head.anchors;
  std::vector<float> objectness(kHasObjectness ? anchors : 0);
  for (int64_t anchor = 0; anchor < std::ssize(objectness); ++anchor) {
    objectness[anchor] = Widen<kType>(LoadBits<kType>(elements, head.Position(image, anchor, first_class - 1)));
    if (!(objectness[anchor] >= 0 && objectness[anchor] <= 1)) objectness[anchor] = NAN;
  }
  // A score that stands alone needs no widening. As unsigned integers, positive floats keep their order, and NaNs and
  // negative ones come after them all.
  using Unsigned = std::make_unsigned_t<Bits<kType>>;
  const auto largest_failing = static_cast<Unsigned>(LargestFailing<kType>(threshold));
  const auto threshold_bits = std::bit_cast<uint32_t>(std::abs(threshold));
  const auto may_pass = [&](int64_t position, int64_t anchor) {
    const Bits<kType> bits = LoadBits<kType>(elements, position);
    const bool fails = kHasObjectness
                           ? std::bit_cast<uint32_t>(Widen<kType>(bits) * objectness[anchor]) <= threshold_bits
                           : static_cast<Unsigned>(bits) <= largest_failing;
    return static_cast<Bits<kType>>(fails ? 0 : -1);
  };
  std::vector<Bits<kType>> possible(anchors);
  if (head.channels_last) {
    for (int64_t anchor = 0; anchor < anchors; ++anchor) {
      const int64_t first = head.Position(image, anchor, first_class);
      Bits<kType> any = 0;
      for (int64_t label = 0; label < head.classes; ++label) any |= may_pass(first + label, anchor);
      possible[anchor] = any;
    }
    return {possible.begin(), possible.end()};
  }
  // Four classes at a time, which takes fewer stores and keeps more loads in flight. The last may be seen again.
  for (int64_t label = 0; label < head.classes; label += 4) {
    const auto row = [&](int i) {
      return head.Position(image, 0, first_class + std::min(label + i, head.classes - 1));
    };
    const std::array rows = {row(0), row(1), row(2), row(3)};
    for (int64_t anchor = 0; anchor < anchors; ++anchor) {
      possible[anchor] |= may_pass(rows[0] + anchor, anchor) | may_pass(rows[1] + anchor, anchor) |
                          may_pass(rows[2] + anchor, anchor) | may_pass(rows[3] + anchor, anchor);
    }
  }
  return {possible.begin(), possible.end()};
}

template <DType kType>
std::vector<int32_t> FindPossible(const Head& head, int64_t image, float threshold) {
  return (head.rule.objectness() ? FindPossible<kType, true> : FindPossible<kType, false>)(head, image, threshold);
}

int64_t CountOf(const std::vector<int32_t>& possible) { return std::ssize(possible) - std::ranges::count(possible, 0); }

std::vector<int32_t> FindPossible(const Head& head, int64_t image, float threshold) {
  if (head.tensor.dtype() == DType::kFp32) return FindPossible<DType::kFp32>(head, image, threshold);
  if (head.tensor.dtype() == DType::kFp16) return FindPossible<DType::kFp16>(head, image, threshold);
  return FindPossible<DType::kBf16>(head, image, threshold);
}

float ValueAt(const Tensor& tensor, int64_t position) {
  const std::byte* const elements = tensor.bytes().data();
  if (tensor.dtype() == DType::kFp32) return Widen<DType::kFp32>(LoadBits<DType::kFp32>(elements, position));
  const int16_t bits = LoadBits<DType::kFp16>(elements, position);
  return tensor.dtype() == DType::kFp16 ? Widen<DType::kFp16>(bits) : Widen<DType::kBf16>(bits);
}

// See ShrinkRule.largest_fraction.
bool MayPassInCorner(const Head& head, int64_t image, const std::vector<int32_t>& possible) {
  const auto is_small = [&](int64_t anchor, int channel) {
    return std::abs(ValueAt(head.tensor, head.Position(image, anchor, channel))) <= head.rule.largest_fraction();
  };
  for (int64_t anchor = 0; anchor < head.anchors; ++anchor) {
    if (possible[anchor] != 0 && is_small(anchor, 0) && is_small(anchor, 1)) return true;
  }
  return false;
}

// In ascending order, which keeps the order of ties. An image with too few is filled up with anchors that cannot pass.
void AppendAnchors(const std::vector<int32_t>& possible, int64_t count, std::vector<int32_t>& anchors) {
  int64_t fillers = count - CountOf(possible);
  for (int32_t anchor = 0; anchor < std::ssize(possible); ++anchor) {
    if (possible[anchor] != 0 || fillers-- > 0) anchors.push_back(anchor);
  }
}

// In the layout's own order of axes, which wins if there happen to be as many anchors as channels.
template <size_t kElementBytes>
Tensor Gather(const Head& head, const std::vector<int32_t>& anchors) {
  const int64_t count = std::ssize(anchors) / head.images;
  Head few = head;
  few.anchors = count;
  few.channels_last = !head.rule.channels_first();
  const auto bytes = std::make_shared<std::vector<std::byte>>(anchors.size() * head.channels * kElementBytes);
  ForEachImage(head, [&](int64_t image) {
    const std::span<const int32_t> chosen = std::span(anchors).subspan(image * count, count);
    const auto copy = [&](int64_t first_channel, int64_t slot_step, int64_t anchor_step, int64_t channels) {
      std::byte* to = bytes->data() + few.Position(image, 0, first_channel) * kElementBytes;
      const std::byte* from = head.tensor.bytes().data() + head.Position(image, 0, first_channel) * kElementBytes;
      for (const int32_t anchor : chosen) {
        std::memcpy(to, from + anchor * anchor_step * kElementBytes, channels * kElementBytes);
        to += slot_step * kElementBytes;
      }
    };
    if (head.channels_last && few.channels_last) return copy(0, head.channels, head.channels, head.channels);
    // Backwards, as the last channels are still in the cache.
    for (int64_t channel = head.channels - 1; channel >= 0; --channel) {
      copy(channel, few.Position(0, 1, 0), head.Position(0, 1, 0), 1);
    }
  });
  const Shape shape =
      few.channels_last ? Shape{head.images, count, head.channels} : Shape{head.images, head.channels, count};
  return {head.tensor.dtype(), shape, *bytes, bytes};
}

}  // namespace

std::optional<Request> WithFewerAnchors(const Request& request) {
  if (request.name() != "detect" || HasOtherForm(request) || Number(request, "global_indices", 0) != 0 ||
      Number(request, "logits", 0) != 0) {
    return std::nullopt;
  }
  const std::optional<Head> head = ReadHead(request);
  if (!head) return std::nullopt;
  const float threshold = LowestThreshold(request, head->rule);
  if (!(threshold >= 0)) return std::nullopt;

  std::vector<std::vector<int32_t>> possible(head->images);
  ForEachImage(*head, [&](int64_t image) { possible[image] = FindPossible(*head, image, threshold); });
  int64_t most = 1;
  for (const std::vector<int32_t>& image : possible) most = std::max(most, CountOf(image));
  const int64_t anchor_bytes = head->channels * SizeOf(head->tensor.dtype());
  if (most * (anchor_bytes + SizeOf(DType::kInt32)) >= head->anchors * anchor_bytes) return std::nullopt;

  if (head->rule.largest_fraction() > 0 && request.values().contains("image_sizes") &&
      Number(request, "normalized", 0) == 0) {
    for (int64_t image = 0; image < head->images; ++image) {
      if (MayPassInCorner(*head, image, possible[image])) return std::nullopt;
    }
  }

  std::vector<int32_t> anchors;
  for (const std::vector<int32_t>& image : possible) AppendAnchors(image, most, anchors);
  Request thinned = request;
  thinned.Set("head", head->tensor.dtype() == DType::kFp32 ? Gather<4>(*head, anchors) : Gather<2>(*head, anchors));
  thinned.Set("anchor_indices", Tensor({head->images, most}, std::move(anchors)));
  return thinned;
}

}  // namespace aftermath::client
