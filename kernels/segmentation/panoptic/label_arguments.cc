#include "kernels/segmentation/panoptic/label_arguments.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "kernels/core/fail.h"

namespace aftermath::panoptic {

LabelArguments::LabelArguments(ArgumentReader& reader, const LabelSchema& schema) {
  SetThings(reader.Read(schema.thing_ids));
  label_divisor_ = reader.Read(schema.label_divisor);
  void_label_ = reader.Read(schema.void_label);
  void_label_given_ = reader.Has(schema.void_label);
  with_segments_ = reader.Read(schema.with_segments);
}

void LabelArguments::SetThings(const std::vector<int32_t>& ids) {
  if (ids.empty()) return;
  const auto [lowest, highest] = std::ranges::minmax(ids);
  things_.lowest = lowest;
  things_.range = highest - lowest + 1;
  std::vector<uint32_t> words(std::max<size_t>(highest / 32 + 1, ThingSet::kInlineWords));
  for (const int32_t id : ids) words[id / 32] |= 1U << (id % 32);
  things_.gapless =
      std::transform_reduce(words.begin(), words.end(), 0U, std::plus(), std::popcount<uint32_t>) == things_.range;
  std::copy_n(words.begin(), ThingSet::kInlineWords, things_.words);
  extra_thing_words_.assign(words.begin() + ThingSet::kInlineWords, words.end());
}

void LabelArguments::CheckVoidLabel(int64_t classes) const {
  if (classes <= int64_t{kDefaultVoidLabel} || void_label_given_) return;
  throw Invalid("void_label: this parameter is required with {} classes, since its default of {} is one of them",
                classes, kDefaultVoidLabel);
}

ThingSet LabelArguments::BindThings(const Buffers& buffers) const {
  ThingSet things = things_;
  things.extra_words = reinterpret_cast<const uint32_t*>(buffers.constants);
  return things;
}

Error LabelArguments::NumberTooLarge(const Fault& fault) const {
  return Invalid("label_divisor: got {}; expected more than the number of instances of class {} in image {}",
                 label_divisor_, fault.position & kMaxClass, fault.position >> kClassBits);
}

Error LabelArguments::LabelTooLarge(const Fault& fault) const {
  return Invalid("label_divisor: got {}; expected one that keeps the labels of class {} in image {} within INT32",
                 label_divisor_, fault.position & kMaxClass, fault.position >> kClassBits);
}

}  // namespace aftermath::panoptic
