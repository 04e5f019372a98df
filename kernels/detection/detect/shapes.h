// Works out from their shapes where the values of a raw head's tensors lie.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "kernels/detection/detect/grids.h"
#include "kernels/detection/detect/quantisation.h"

namespace aftermath::detection {

// One of the head's inputs, with all of an anchor's channels as one branch.
struct PlacedInput {
  std::vector<QuantisedInput> tensors;
  Branch branch{};
  int images = 0;
  int anchors = 0;

  explicit operator bool() const { return !tensors.empty(); }
  [[nodiscard]] std::string_view name() const { return tensors[0].name.substr(0, tensors[0].name.find('.')); }
  [[nodiscard]] bool is_flat() const { return tensors[0].shape.rank() <= 3; }

  // The channels from `first` on.
  [[nodiscard]] Branch From(int first) const;
  // A level for each tensor.
  [[nodiscard]] Levels levels() const;
};

// A tensor is *flat*, [N,A,channels], or a *map*: [N,slots * channels,H,W] or [N,slots,H,W,channels]. One image may
// leave out the N of a flat tensor. The channels of the first two may also come first or last, whichever fits all the
// levels. Where both fit, these say which.
struct AxisOrder {
  bool flat_channels_last;
  bool map_channels_last;
};

class ShapeReader {
 public:
  // What an input's channels are, as in "4 + num_classes", and what to change if it has `found` instead, or "".
  struct Channels {
    int count;
    std::string meaning;
    std::function<std::string(int64_t found)> remedy;
  };

  // `grids` may be empty. With `is_partial` the sender has left anchors out.
  ShapeReader(const AnchorGrids& grids, const GridOrigin& origin, AxisOrder order, bool is_partial)
      : grids_(grids), origin_(origin), order_(order), is_partial_(is_partial) {}

  // Throws if the shapes do not fit the channels, the grids or each other.
  [[nodiscard]] PlacedInput Place(std::vector<QuantisedInput> tensors, const Channels& channels) const;

 private:
  [[nodiscard]] bool Fits(const Shape& shape, size_t level, int channels, bool channels_last) const;
  [[nodiscard]] bool FitsGrid(const Shape& map, size_t level, bool channels_last) const;
  [[nodiscard]] Error Misfit(std::span<const QuantisedInput> tensors, const Channels& channels) const;
  void CheckLevels(std::span<const QuantisedInput> tensors) const;
  void CheckAgainstGrids(const PlacedInput& placed) const;

  const AnchorGrids& grids_;
  const GridOrigin& origin_;
  AxisOrder order_;
  bool is_partial_;
};

// Throws unless `input` has the head's images and anchors, and its levels too if both have several.
void CheckMatches(const PlacedInput& input, const PlacedInput& head);

}  // namespace aftermath::detection
