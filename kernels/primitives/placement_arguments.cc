#include "kernels/primitives/placement_arguments.h"

#include "kernels/core/fail.h"

namespace aftermath {
namespace {

// One image may leave out the batch axis.
void CheckShape(const Input& input, int images, int columns, std::string_view meaning) {
  const Shape expected{images, columns};
  if (!input || input.shape == expected || (images == 1 && input.shape == Shape{columns})) return;
  throw Invalid("{}: got shape {}; expected {}, {} for each image", input.name, input.shape, expected, meaning);
}

}  // namespace

PlacementFields::PlacementFields(Schema* schema, Presence sizes_presence, std::optional<Resize> default_resize)
    : image_sizes(schema, "image_sizes", Accepts::kIntegers, sizes_presence),
      image_rects(schema, "image_rects", Accepts::kFloats, kOptional),
      input_height(schema, "input_height", {1, BatchPlacement::kMaxSize}, kOptional),
      input_width(schema, "input_width", {1, BatchPlacement::kMaxSize}, kOptional),
      resize(schema, "resize", {"LETTERBOX", "TOP_LEFT", "STRETCH"}, default_resize.value_or(Resize{})) {
  if (!default_resize) resize.fallback.reset();
}

PlacementArguments::PlacementArguments(ArgumentReader& reader, const PlacementFields& fields, const Needs& needs)
    : sizes_(reader.Read(fields.image_sizes)), rects_(reader.Read(fields.image_rects)) {
  CheckShape(sizes_, needs.images, 2, "a height and width");
  CheckShape(rects_, needs.images, 4, "x1, y1, x2 and y2");
  if (rects_ && !sizes_) throw Invalid("image_sizes: this input is required with image_rects");
  if (rects_ && reader.Has(fields.resize)) throw Invalid("image_rects: got resize too; expected one of them");
  placement_.resize = reader.Read(fields.resize, needs.default_resize);
  placement_.must_keep_aspect_ratio = needs.keep_aspect_ratio;

  // Fractions of the input are fractions of a stretched image too, and rectangles are in the input's pixels already.
  input_cancels_out_ = !rects_ && placement_.resize == Resize::kStretch && !needs.in_pixels;
  const bool needs_input_size = rects_ ? needs.in_fractions : sizes_ && !input_cancels_out_;
  const auto read_size = [&](const IntField& field) {
    if (!needs_input_size || reader.Has(field)) return reader.Read(field, 0);
    throw Invalid("{}: this parameter is required with {}", field.name, (rects_ ? rects_ : sizes_).name);
  };
  placement_.input_height = read_size(fields.input_height);
  placement_.input_width = read_size(fields.input_width);
}

BatchPlacement PlacementArguments::Bind(const Buffers& buffers) const {
  BatchPlacement placement = placement_;
  placement.sizes = buffers[sizes_];
  placement.rects = buffers[rects_];
  if (input_cancels_out_) placement.input_height = placement.input_width = 1;
  return placement;
}

Error PlacementArguments::Explain(const Fault& fault, const QuoteElement& quote) const {
  const auto problem = static_cast<BatchPlacement::Problem>(fault.position >> BatchPlacement::kPositionBits);
  const int64_t position = fault.position % (int64_t{1} << BatchPlacement::kPositionBits);
  if (problem == BatchPlacement::Problem::kSize) {
    return Invalid("{}; expected 1 to {}", quote(sizes_, position), BatchPlacement::kMaxSize);
  }
  if (problem == BatchPlacement::Problem::kRect) {
    return Invalid("{}; expected x1, y1, x2, y2 between -{max} and {max}, with x2 above x1 and y2 above y1",
                   quote(rects_, position), fmt::arg("max", BatchPlacement::kMaxSize));
  }
  return Invalid("{}: image {} is scaled more on one axis than the other, which would skew oriented boxes; expected {}",
                 rects_ ? "image_rects" : "resize", position,
                 rects_ ? "a rectangle with the image's aspect ratio" : "LETTERBOX or TOP_LEFT");
}

}  // namespace aftermath
