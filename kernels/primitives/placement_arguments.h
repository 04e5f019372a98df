// The fields by which a request says where its images lie in the model's input, and the checked reading of them.
#pragma once

#include <optional>
#include <string_view>

#include "kernels/core/plan.h"
#include "kernels/primitives/image_placement.h"

namespace aftermath {

// A member of the schema of each operator that takes `image_sizes`.
struct PlacementFields {
  // Without `default_resize`, the default depends on other arguments.
  PlacementFields(Schema* schema, Presence sizes_presence, std::optional<Resize> default_resize);

  InputField image_sizes;
  InputField image_rects;
  IntField input_height;
  IntField input_width;
  ChoiceField<Resize> resize;
};

class PlacementArguments {
 public:
  // What an operator knows of the results that it will map back.
  struct Needs {
    int images = 0;
    std::optional<Resize> default_resize;
    bool in_pixels = false;     // Some are in the input's pixels.
    bool in_fractions = false;  // Some are fractions of the input, or maps that cover it.
    bool keep_aspect_ratio = false;
  };

  PlacementArguments() = default;
  PlacementArguments(ArgumentReader& reader, const PlacementFields& fields, const Needs& needs);

  explicit operator bool() const { return static_cast<bool>(sizes_); }
  [[nodiscard]] const Input& sizes() const { return sizes_; }
  // 0 if left out.
  [[nodiscard]] int input_height() const { return placement_.input_height; }
  [[nodiscard]] int input_width() const { return placement_.input_width; }

  [[nodiscard]] BatchPlacement Bind(const Buffers& buffers) const;
  // For a fault that BatchPlacement::Check reported.
  [[nodiscard]] Error Explain(const Fault& fault, const QuoteElement& quote) const;

 private:
  Input sizes_;
  Input rects_;
  BatchPlacement placement_{};
  bool input_cancels_out_ = false;
};

}  // namespace aftermath
