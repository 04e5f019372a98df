#include "kernels/detection/detect/grids.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/core/fail.h"

namespace aftermath::detection {
namespace {

using Shapes = std::vector<AnchorShape>;

template <class ListField, class T>
std::vector<T> ReadOr(ArgumentReader& reader, const ListField& field, std::span<const T> fallback) {
  std::vector<T> values = reader.Read(field);
  if (values.size() > size_t{2} * AnchorGrids::kMaxShapes) {
    throw Invalid("{}: got {} values; expected at most {}", field.name, values.size(), 2 * AnchorGrids::kMaxShapes);
  }
  for (const T value : values) {
    if (!(value > 0) || std::isinf(value))
      throw Invalid("{}: got {}; expected positive, finite numbers", field.name, value);
  }
  if (values.empty()) values.assign(fallback.begin(), fallback.end());
  return values;
}

class ShapeMaker {
 public:
  ShapeMaker(ArgumentReader& reader, const AnchorFamily& family, const GridOrigin& origin)
      : origin_(origin),
        rule_(family.rule),
        sizes_(ReadOr(reader, DetectFields().anchor_sizes, family.anchor_sizes)),
        ratios_(ReadOr(reader, DetectFields().aspect_ratios, family.aspect_ratios)),
        slots_(ReadOr(reader, DetectFields().anchors_per_cell, family.anchors_per_cell)) {
    if (slots_.size() == 1) slots_ = std::vector(levels(), slots_[0]);
    if (!slots_.empty() && slots_.size() != levels()) {
      throw Invalid("anchors_per_cell: got {} values; expected 1, or {}, one for each stride", slots_.size(), levels());
    }
    if (rule_ == ShapeRule::kPoints && !(sizes_.empty() && ratios_.empty())) {
      throw Invalid("{}: got it, but this layout's boxes are relative to points; expected only strides",
                    sizes_.empty() ? "aspect_ratios" : "anchor_sizes");
    }
    if (rule_ != ShapeRule::kPoints && sizes_.empty()) {
      throw Invalid("anchor_sizes: this parameter is required with this layout{}",
                    family.numbering == Numbering::kByCell ? ", unless the input anchors is given" : "");
    }
  }

  [[nodiscard]] Shapes Of(size_t level) const {
    if (rule_ == ShapeRule::kPoints) {
      const auto stride = static_cast<float>(origin_.strides[level]);
      return Shapes(slots_.empty() ? 1 : slots_[level], {stride, stride});
    }
    if (rule_ == ShapeRule::kSsd) return OfSsd(level);
    const std::span<const float> sizes = SizesOf(level);
    Shapes shapes;
    for (size_t i = 0; ratios_.empty() && i < sizes.size(); i += 2) shapes.push_back({sizes[i], sizes[i + 1]});
    for (size_t i = 0; i < sizes.size() * ratios_.size(); ++i) {
      shapes.push_back(rule_ == ShapeRule::kPlain
                           ? Shaped(sizes[i / ratios_.size()], ratios_[i % ratios_.size()])
                           : Rounded(Shaped(sizes[i % sizes.size()], ratios_[i / sizes.size()])));
    }
    return shapes;
  }

 private:
  [[nodiscard]] size_t levels() const { return origin_.strides.size(); }

  static AnchorShape Shaped(float size, float ratio) { return {1 / std::sqrt(ratio) * size, std::sqrt(ratio) * size}; }
  static AnchorShape Rounded(AnchorShape shape) {
    return {2 * std::rint(shape.width / 2), 2 * std::rint(shape.height / 2)};
  }

  // The levels share the sizes in order: evenly, or as `anchors_per_cell` says.
  [[nodiscard]] std::span<const float> SizesOf(size_t level) const {
    const size_t values_per_size = ratios_.empty() ? 2 : 1;
    const size_t shapes_per_size = std::max<size_t>(ratios_.size(), 1);
    const auto values_of = [&](size_t of) {
      return (slots_.empty() ? sizes_.size() / levels() / values_per_size : slots_[of] / shapes_per_size) *
             values_per_size;
    };
    std::vector<size_t> starts = {0};
    for (size_t of = 0; of < levels(); ++of) starts.push_back(starts.back() + values_of(of));
    const bool divides = slots_.empty() || slots_[level] % shapes_per_size == 0;
    if (starts.back() == sizes_.size() && divides) return std::span(sizes_).subspan(starts[level], values_of(level));
    throw Invalid("anchor_sizes: got {} values; expected {}{} for each of the {} strides", sizes_.size(),
                  ratios_.empty() ? "pairs of a width and a height, " : "sizes that, in each aspect ratio, give ",
                  slots_.empty() ? "the same number of anchors" : "the anchors_per_cell", levels());
  }

  [[nodiscard]] Shapes OfSsd(size_t level) const {
    if (sizes_.size() != levels() + 1) {
      throw Invalid("anchor_sizes: got {} values; expected {}, one more than strides", sizes_.size(), levels() + 1);
    }
    Shapes shapes;
    const auto add = [&](float width, float height) {
      shapes.push_back({std::min(width, 1.0F) * static_cast<float>(origin_.input_width),
                        std::min(height, 1.0F) * static_cast<float>(origin_.input_height)});
    };
    const float size = sizes_[level];
    const float between = std::sqrt(size * sizes_[level + 1]);
    add(size, size);
    add(between, between);
    for (const float ratio : ratios_) {
      const AnchorShape tall = Shaped(size, ratio);
      add(tall.height, tall.width);
      add(tall.width, tall.height);
    }
    if (slots_.empty()) return shapes;
    if (slots_[level] > std::ssize(shapes)) {
      throw Invalid("anchors_per_cell: got {}; expected at most {}, for these aspect_ratios", slots_[level],
                    shapes.size());
    }
    shapes.resize(slots_[level]);
    return shapes;
  }

  const GridOrigin& origin_;
  ShapeRule rule_;
  std::vector<float> sizes_;
  std::vector<float> ratios_;
  std::vector<int> slots_;
};

int ReadInputSize(ArgumentReader& reader, const IntField& field) {
  if (!reader.Has(field)) throw Invalid("{}: this parameter is required with this layout", field.name);
  return reader.Read(field);
}

float Step(Spacing spacing, int input_size, int cells, int stride) {
  if (spacing == Spacing::kEven) return static_cast<float>(input_size) / static_cast<float>(cells);
  const int whole = spacing == Spacing::kStride ? stride : input_size / cells;
  return static_cast<float>(whole);
}

}  // namespace

std::string GridOrigin::ToString() const {
  return fmt::format("for an input of height {} and width {}, with strides {}", input_height, input_width,
                     fmt::join(strides, ", "));
}

const Field* FindGridParameter(const ArgumentReader& reader) {
  const DetectSchema& fields = DetectFields();
  for (const Field* field :
       std::initializer_list<const Field*>{&fields.strides, &fields.anchor_sizes, &fields.aspect_ratios,
                                           &fields.anchors_per_cell, &fields.cell_offset}) {
    if (reader.Has(*field)) return field;
  }
  return nullptr;
}

AnchorGrids ReadGrids(ArgumentReader& reader, const AnchorFamily& family, GridOrigin& origin) {
  const DetectSchema& fields = DetectFields();
  origin.strides = ReadOr(reader, fields.strides, family.strides);
  if (origin.strides.size() > kMaxLevels) {
    throw Invalid("strides: got {} values; expected at most {}", origin.strides.size(), kMaxLevels);
  }
  const ShapeMaker shape_maker(reader, family, origin);
  origin.input_height = ReadInputSize(reader, fields.placement.input_height);
  origin.input_width = ReadInputSize(reader, fields.placement.input_width);

  AnchorGrids made{};
  made.numbering = family.numbering;
  made.cell_offset = reader.Read(fields.cell_offset, family.cell_offset);
  if (made.cell_offset < 0 || made.cell_offset > 1)
    throw Invalid("cell_offset: got {}; expected 0 to 1", made.cell_offset);
  int64_t anchors = 0;
  int first_shape = 0;
  for (const int stride : origin.strides) {
    const int level = made.levels.count++;
    const Shapes shapes = shape_maker.Of(level);
    if (first_shape + shapes.size() > AnchorGrids::kMaxShapes) {
      throw Invalid("anchor_sizes: the levels' cells have too many anchors; expected at most {} in all",
                    AnchorGrids::kMaxShapes);
    }
    std::ranges::copy(shapes, made.shapes + first_shape);
    const auto rows = static_cast<int>(CeilDiv<int64_t>(origin.input_height, stride));
    const auto columns = static_cast<int>(CeilDiv<int64_t>(origin.input_width, stride));
    made.grids[level] = {rows,
                         columns,
                         static_cast<int>(shapes.size()),
                         first_shape,
                         Step(family.spacing, origin.input_width, columns, stride),
                         Step(family.spacing, origin.input_height, rows, stride)};
    made.levels.first_anchor[level] = static_cast<int>(anchors);
    first_shape += made.grids[level].slots;
    anchors += Product({rows, columns, std::ssize(shapes)});
    if (anchors > kMaxElements) {
      throw Exhausted("strides: the grids are past the fixed limit of 2^30 anchors {}", origin.ToString());
    }
  }
  return made;
}

}  // namespace aftermath::detection
