// The checked reading of LabelSchema's parameters, and the errors that are about them.
#pragma once

#include <span>
#include <vector>

#include "kernels/core/plan.h"
#include "kernels/segmentation/panoptic/schema.h"
#include "kernels/segmentation/panoptic/thing_set.h"

namespace aftermath::panoptic {

class LabelArguments {
 public:
  LabelArguments(ArgumentReader& reader, const LabelSchema& schema);

  [[nodiscard]] int32_t label_divisor() const { return label_divisor_; }
  [[nodiscard]] int32_t void_label() const { return void_label_; }
  [[nodiscard]] bool void_label_given() const { return void_label_given_; }
  [[nodiscard]] bool with_segments() const { return with_segments_; }

  // Throws if the default void label is left to stand for one of a model's classes.
  void CheckVoidLabel(int64_t classes) const;

  // These must be the plan's constants.
  [[nodiscard]] std::span<const std::byte> constants() const { return std::as_bytes(std::span(extra_thing_words_)); }
  [[nodiscard]] ThingSet BindThings(const Buffers& buffers) const;

  // For faults at image << kClassBits | class.
  [[nodiscard]] Error NumberTooLarge(const Fault& fault) const;
  [[nodiscard]] Error LabelTooLarge(const Fault& fault) const;

 private:
  void SetThings(const std::vector<int32_t>& ids);

  ThingSet things_{};
  std::vector<uint32_t> extra_thing_words_;
  int32_t label_divisor_ = 0;
  int32_t void_label_ = 0;
  bool void_label_given_ = false;
  bool with_segments_ = false;
};

}  // namespace aftermath::panoptic
