#include "kernels/detection/detect/shapes.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "kernels/core/fail.h"

namespace aftermath::detection {
namespace {

bool IsFlat(const Shape& shape) { return shape.rank() <= 3; }
int64_t ImagesOf(const Shape& shape) { return shape.rank() == 2 ? 1 : shape[0]; }

// The size of the axis that holds the channels, which in a map of four axes holds the slots too.
int64_t ChannelAxis(const Shape& shape, bool channels_last) {
  if (channels_last || shape.rank() == 5) return shape[-1];
  return shape[IsFlat(shape) ? -2 : 1];
}

// Of a map.
int64_t RowsOf(const Shape& map, bool channels_last) { return map[channels_last || map.rank() == 5 ? -3 : -2]; }
int64_t ColumnsOf(const Shape& map, bool channels_last) { return map[channels_last || map.rank() == 5 ? -2 : -1]; }

struct Extent {
  int64_t cells;
  int64_t slots;
};

Extent ExtentOf(const Shape& shape, int channels, bool channels_last) {
  if (IsFlat(shape)) return {shape[channels_last ? -2 : -1], 1};
  return {Product({RowsOf(shape, channels_last), ColumnsOf(shape, channels_last)}),
          shape.rank() == 5 ? shape[1] : ChannelAxis(shape, channels_last) / channels};
}

// The tensor's sizes are within kMaxElements, unless it has no images and its strides are never used.
Part PartOf(const QuantisedInput& tensor, Extent extent, int64_t channels, bool channels_last, Numbering numbering) {
  // Anchors that lie in the order of their numbers can be read as one long row.
  if (channels_last && tensor.shape.rank() == 4 && numbering == Numbering::kByCell)
    extent = {extent.cells * extent.slots, 1};
  const bool slots_inside = channels_last && tensor.shape.rank() == 4;
  const bool channels_inside = channels_last || tensor.shape.rank() == 5;
  const int64_t cell_stride = channels_inside ? channels * (slots_inside ? extent.slots : 1) : 1;
  return {.values = {nullptr, tensor.dtype},
          .quantisation = tensor.quantisation,
          .input = tensor.index,
          .size = static_cast<int>(tensor.shape.elements()),
          .first_anchor = 0,
          .cells = static_cast<int>(extent.cells),
          .slots = static_cast<int>(extent.slots),
          .start = 0,
          .image_stride = static_cast<int>(extent.cells * extent.slots * channels),
          .cell_stride = static_cast<int>(cell_stride),
          .slot_stride = static_cast<int>(slots_inside ? channels : extent.cells * channels),
          .channel_stride = channels_inside ? 1 : static_cast<int>(extent.cells)};
}

int AnchorsOf(const Part& part) { return part.cells * part.slots; }

}  // namespace

Branch PlacedInput::From(int first) const {
  Branch from = branch;
  for (Part& part : std::span(from.parts, from.count)) {
    if (part.size > 0) part.start += first * part.channel_stride;
  }
  return from;
}

Levels PlacedInput::levels() const {
  Levels levels{.first_anchor = {}, .count = branch.count};
  for (int level = 0; level < branch.count; ++level) levels.first_anchor[level] = branch.parts[level].first_anchor;
  return levels;
}

bool ShapeReader::FitsGrid(const Shape& map, size_t level, bool channels_last) const {
  const CellGrid& grid = grids_.grids[level];
  return RowsOf(map, channels_last) == grid.rows && ColumnsOf(map, channels_last) == grid.columns &&
         (map.rank() == 5 ? map[1] == grid.slots : ChannelAxis(map, channels_last) % grid.slots == 0);
}

bool ShapeReader::Fits(const Shape& shape, size_t level, int channels, bool channels_last) const {
  const int64_t axis = ChannelAxis(shape, channels_last);
  if (IsFlat(shape)) return axis == channels;
  if (grids_ && !FitsGrid(shape, level, channels_last)) return false;
  if (shape.rank() == 5) return axis == channels && shape[1] > 0;
  return grids_ ? axis == int64_t{channels} * grids_.grids[level].slots : axis > 0 && axis % channels == 0;
}

Error ShapeReader::Misfit(std::span<const QuantisedInput> tensors, const Channels& channels) const {
  // The first tensor that fits in neither order, or else the last, whose order then differs from another's.
  size_t level = 0;
  while (level + 1 < tensors.size() && (Fits(tensors[level].shape, level, channels.count, false) ||
                                        Fits(tensors[level].shape, level, channels.count, true))) {
    ++level;
  }
  const Shape& shape = tensors[level].shape;
  const std::string got = fmt::format("{}: got shape {}", tensors[level].name, shape);
  if (Fits(shape, level, channels.count, false) || Fits(shape, level, channels.count, true)) {
    return Invalid("{}; expected all the levels to have their axes in one order", got);
  }
  if (IsFlat(shape)) {
    const bool last = tensors.size() > 1 ? shape[-1] == tensors[level == 0 ? 1 : 0].shape[-1] : shape[-1] <= shape[-2];
    return Invalid("{}, whose last axes have sizes {} and {}; expected one to be {}, which is {}{}", got, shape[-2],
                   shape[-1], channels.count, channels.meaning, channels.remedy(ChannelAxis(shape, last)));
  }
  if (!grids_) {
    return Invalid("{}; expected a multiple of {} channels, which is {}, as [N,channels,H,W] or [N,H,W,channels]", got,
                   channels.count, channels.meaning);
  }
  const CellGrid& grid = grids_.grids[level];
  const std::string slots = grid.slots > 1 ? fmt::format("{} anchors times ", grid.slots) : "";
  const std::string expected =
      fmt::format("{}; expected [N,{},{},{}] {}. Its channels, which may come last, are {}{}", got,
                  int64_t{channels.count} * grid.slots, grid.rows, grid.columns, origin_.ToString(), slots,
                  grid.slots > 1 ? fmt::format("({})", channels.meaning) : channels.meaning);
  for (const bool last : {order_.map_channels_last, !order_.map_channels_last}) {
    if (!FitsGrid(shape, level, last)) continue;
    return Invalid("{}{}", expected, channels.remedy(ChannelAxis(shape, last) / (shape.rank() == 5 ? 1 : grid.slots)));
  }
  return Invalid("{}. The levels must come in the order of strides", expected);
}

void ShapeReader::CheckLevels(std::span<const QuantisedInput> tensors) const {
  for (const Input& tensor : tensors) {
    const Shape& shape = tensor.shape;
    if (shape.rank() < 2 || shape.rank() > 5) {
      throw Invalid("{}: got shape {}; expected 3 axes, 2 for one image, or a map of 4 or 5", tensor.name, shape);
    }
    if (shape.rank() != tensors[0].shape.rank() || ImagesOf(shape) != ImagesOf(tensors[0].shape)) {
      throw Invalid("{}: got shape {}; expected the axes and images of {}, which has {}", tensor.name, shape,
                    tensors[0].name, tensors[0].shape);
    }
    if (shape.elements() > kMaxElements) {
      throw Exhausted("{}: shape {} is past the fixed limit of 2^30 values in a tensor", tensor.name, shape);
    }
  }
  if (tensors.size() == 1 && IsFlat(tensors[0].shape)) return;
  if (is_partial_)
    throw Invalid("anchor_indices: got {} as levels or maps; expected one flat tensor with those", tensors[0].name);
  if (grids_ && std::ssize(tensors) != grids_.levels.count) {
    throw Invalid("{}: got {} tensor(s), the first of shape {}; expected {}, one for each of the strides {}",
                  tensors[0].name.substr(0, tensors[0].name.find('.')), tensors.size(), tensors[0].shape,
                  grids_.levels.count, fmt::join(origin_.strides, ", "));
  }
}

void ShapeReader::CheckAgainstGrids(const PlacedInput& placed) const {
  if (!grids_ || is_partial_ || placed.anchors == 0) return;
  for (int level = 0; level < placed.branch.count; ++level) {
    const int got = AnchorsOf(placed.branch.parts[level]);
    const int expected = placed.branch.count == 1 ? grids_.anchors() : grids_.grids[level].anchors();
    if (got == expected) continue;
    throw Invalid("{}: got {} anchors; expected {} {}", placed.tensors[level].name, got, expected, origin_.ToString());
  }
}

PlacedInput ShapeReader::Place(std::vector<QuantisedInput> tensors, const Channels& channels) const {
  if (tensors.empty()) return {};
  CheckLevels(tensors);
  const auto all_fit = [&](bool channels_last) {
    size_t level = 0;
    return std::ranges::all_of(
        tensors, [&](const Input& tensor) { return Fits(tensor.shape, level++, channels.count, channels_last); });
  };
  const bool preferred = IsFlat(tensors[0].shape) ? order_.flat_channels_last : order_.map_channels_last;
  const bool channels_last = all_fit(preferred) ? preferred : !preferred;
  if (!all_fit(channels_last)) throw Misfit(tensors, channels);

  PlacedInput placed{std::move(tensors)};
  placed.images = static_cast<int>(ImagesOf(placed.tensors[0].shape));
  placed.branch.numbering = grids_.numbering;
  for (const QuantisedInput& tensor : placed.tensors) {
    const Extent extent = ExtentOf(tensor.shape, channels.count, channels_last);
    if (placed.anchors + Product({extent.cells, extent.slots}) > kMaxElements) {
      throw Exhausted("{}: shape {} is past the fixed limit of 2^30 anchors", tensor.name, tensor.shape);
    }
    Part& part = placed.branch.parts[placed.branch.count++];
    part = PartOf(tensor, extent, channels.count, channels_last, grids_.numbering);
    part.first_anchor = placed.anchors;
    placed.anchors += AnchorsOf(part);
  }
  CheckAgainstGrids(placed);
  return placed;
}

void CheckMatches(const PlacedInput& input, const PlacedInput& head) {
  if (!input) return;
  const bool by_level = input.branch.count > 1 && head.branch.count > 1;
  if (by_level && input.branch.count != head.branch.count) {
    throw Invalid("{}: got {} levels; expected {}, to match the head", input.name(), input.branch.count,
                  head.branch.count);
  }
  for (int level = 0; level < (by_level ? head.branch.count : 1); ++level) {
    const int got = by_level ? AnchorsOf(input.branch.parts[level]) : input.anchors;
    const int expected = by_level ? AnchorsOf(head.branch.parts[level]) : head.anchors;
    if (got == expected && input.images == head.images) continue;
    throw Invalid("{}: got shape {}, with {} anchors for {} image(s); expected {} for {}, to match the head",
                  input.tensors[level].name, input.tensors[level].shape, got, input.images, expected, head.images);
  }
}

}  // namespace aftermath::detection
