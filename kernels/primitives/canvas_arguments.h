// How a plan learns its Canvas: from the values of `image_sizes`, or from parameters, which spare it from reading them.
#pragma once

#include "kernels/core/plan.h"
#include "kernels/primitives/canvas.h"

namespace aftermath {

// A member of the schema of each operator that has outputs of the images' size.
struct CanvasFields {
  explicit CanvasFields(Schema* schema)
      : max_height(schema, "max_height", {1, BatchPlacement::kMaxSize}, kOptional),
        max_width(schema, "max_width", {1, BatchPlacement::kMaxSize}, kOptional) {}

  IntField max_height;
  IntField max_width;
};

class CanvasArguments {
 public:
  CanvasArguments() = default;
  // `sizes` is PlacementArguments::sizes(), of a batch that is within the limit on images.
  CanvasArguments(ArgumentReader& reader, const CanvasFields& fields, const Input& sizes);

  [[nodiscard]] const Canvas& get() const { return canvas_; }
  // For a fault that Canvas::Check reported.
  [[nodiscard]] Error Explain(const Fault& fault, const QuoteElement& quote) const;

 private:
  Input sizes_;
  Canvas canvas_{};
};

}  // namespace aftermath
