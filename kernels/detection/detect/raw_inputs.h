// The tensors of a raw head, read and checked: which branch lies where, and what its anchors are.
#pragma once

#include <string>

#include "kernels/detection/detect/plan.h"
#include "kernels/detection/detect/shapes.h"
#include "kernels/detection/heads/raw/scores.h"

namespace aftermath::detection {

class RawInputs {
 public:
  // What the parameters say of an anchor's channels.
  struct Form {
    int classes;
    int extra_channels;
    int distance_bins;
    int background_class;
    bool has_boxes;  // False if masks will give them.
  };

  RawInputs(ArgumentReader& reader, const Layout& layout, const HeadInputs& inputs, const Form& form);

  // Fills in the branches, the anchors and the levels, but for their pointers.
  void Describe(RawScores& scores, RawBoxes& boxes) const;

  [[nodiscard]] const PlacedInput& head() const { return head_; }
  [[nodiscard]] int box_classes() const { return box_classes_; }
  // The input whose values say whether boxes are in pixels or in fractions.
  [[nodiscard]] std::string_view name_of_boxes() const;
  [[nodiscard]] std::string Readings() const { return ReadingsOf(head_.tensors); }

 private:
  void ReadAnchors(ArgumentReader& reader);
  void PlaceHead(const ShapeReader& shapes, const HeadInputs& inputs, bool has_objectness, bool has_extras);
  void PlaceBoxes(const ShapeReader& shapes, std::vector<QuantisedInput> boxes);
  void MatchAnchors(bool is_partial);
  [[nodiscard]] Levels FindLevels() const;
  [[nodiscard]] std::string ReadingsOf(const std::vector<QuantisedInput>& head) const;

  const Layout& layout_;
  Form form_;
  bool extras_first_;
  AnchorGrids grids_{};
  GridOrigin origin_;
  PlacedInput head_;
  PlacedInput boxes_;
  PlacedInput objectness_;
  PlacedInput extras_;
  PlacedInput anchors_;
  // The channels that the head itself has of each branch.
  int box_channels_ = 0;
  int objectness_channels_ = 0;
  int extra_channels_ = 0;
  int box_classes_ = 1;
  bool anchors_are_shared_ = false;
};

}  // namespace aftermath::detection
