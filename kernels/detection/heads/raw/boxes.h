// The definition of how a raw head gives a candidate's box and extra channels, for both devices.
//
// They are written as a row of a table with the shape of a decoded head, which later stages read as they would such a
// head. Only the rows of candidates are ever written or read.
#pragma once

#include <cmath>
#include <numbers>

#include "kernels/detection/heads/raw/distances.h"
#include "kernels/detection/heads/raw/priors.h"

namespace aftermath::detection {

// How an anchor's box channels relate to its prior.
enum class Regression : uint8_t {
  kNone,            // They are the box itself.
  kDeltas,          // The centre moves by a share of the size, and the size grows by an exponential.
  kDistances,       // From the centre to the left, top, right and bottom, in units of the size.
  kSigmoidOffsets,  // YOLOv5: the centre moves within two cells, and the size grows up to four times.
};

// What a head's keypoints and angle need.
enum class ExtrasCoding : uint8_t {
  kNone,
  kLandmarks,  // A point is the prior's centre, moved by a share of its size.
  kYolo26,     // Likewise, and its confidence is a logit.
  kYolov8,     // As YOLO26, with the offset doubled and from the cell's corner. The angle is a logit too.
};

struct RawBoxes {
  static constexpr int kBoxValues = 4;

  Branch boxes;
  Branch extras;
  Branch anchors;  // Corners, if they were sent.
  AnchorGrids grids;
  Levels levels;
  float* table;
  BoxValues scales;
  float max_growth;  // The largest exponent of a size.
  float min_size;
  int bins;  // Of a distance's distribution. With 1 it is the distance itself.
  int highest_anchor;
  int level_top_k;
  Regression regression;
  ExtrasCoding extras_coding;
  BoxFormat format;  // Of what the regression gives.
  bool per_class;
  bool y_first;
  bool needs_sigmoid;       // For Regression::kSigmoidOffsets.
  bool anchors_are_shared;  // They are the whole head's, for every image.
  bool clips;
  bool in_fractions;
  bool checks_pixels;

  // Boxes that are clipped or measured here are written as corners.
  [[nodiscard]] AFTERMATH_HD bool trims() const { return clips || min_size > 0; }

  // The part of the input that holds the image, in the boxes' units.
  [[nodiscard]] AFTERMATH_HD AxisBox Bounds(const Task& task, int image) const {
    const BoxDecoder& input = task.source.decoder;
    if (!task.mapping.placement) {
      return in_fractions
                 ? AxisBox{0, 0, 1, 1}
                 : AxisBox{0, 0, static_cast<float>(input.input_width), static_cast<float>(input.input_height)};
    }
    const ImagePlacement placed = task.mapping.placement.Of(image);
    const auto edge = [&](const AxisPlacement& axis, double share) {
      return static_cast<float>((axis.start + share * axis.extent) / (in_fractions ? axis.input_size : 1));
    };
    return {edge(placed.x, 0), edge(placed.y, 0), edge(placed.x, 1), edge(placed.y, 1)};
  }

  // Writes the candidate's row, and returns whether its box is large enough to stay.
  template <class Distances>
  [[nodiscard]] AFTERMATH_HD bool Decode(const Task& task, const Candidate& candidate, const AxisBox& bounds) const {
    const Anchor anchor{candidate.image, candidate.index};
    float* const written = table + task.source.Position(task.source.boxes, candidate, 0);
    const Prior prior = PriorOf(task, candidate);
    const float last_extra = extras ? DecodeExtras(task.extras, extras[anchor], prior, written + kBoxValues) : 0;
    if (!boxes) return true;

    const Row row = boxes[anchor].From(per_class ? candidate.label * kBoxValues : 0);
    BoxValues box = Regress(WithXFirst(bins == 1 ? row.Box() : Distances::Means(row, bins)), prior, last_extra);
    if (trims()) box = Trimmed(box, bounds);
    *reinterpret_cast<BoxValues*>(written) = box;
    if (!task.source.HasFiniteBox(candidate)) task.report->Fail(FaultKind::kBox, row.FaultPosition(0));
    return !(min_size > 0) || (box.width - box.x >= min_size && box.height - box.y >= min_size);
  }

  [[nodiscard]] AFTERMATH_HD BoxValues WithXFirst(const BoxValues& v) const {
    return y_first ? BoxValues{v.y, v.x, v.height, v.width} : v;
  }

 private:
  [[nodiscard]] AFTERMATH_HD Prior PriorOf(const Task& task, const Candidate& candidate) const {
    if (regression == Regression::kNone) return {};
    // Selection checked the index, but its sender may have changed it since.
    const auto whole =
        static_cast<int>(Min<int64_t>(Max<int64_t>(task.source.OriginalIndex(candidate), 0), highest_anchor));
    if (grids) return grids[whole];
    const BoxValues corners =
        WithXFirst(anchors[anchors_are_shared ? Anchor{0, whole} : Anchor{candidate.image, candidate.index}].Box());
    const float width = corners.width - corners.x;
    const float height = corners.height - corners.y;
    return {corners.x + width / 2, corners.y + height / 2, width, height, 0, 0};
  }

  [[nodiscard]] AFTERMATH_HD BoxValues Regress(const BoxValues& raw, const Prior& prior, float angle) const {
    if (regression == Regression::kNone) return raw;
    if (regression == Regression::kSigmoidOffsets) return FromSigmoidOffsets(raw, prior);
    const BoxValues v{raw.x * scales.x, raw.y * scales.y, raw.width * scales.width, raw.height * scales.height};
    if (regression == Regression::kDeltas) {
      return {v.x * prior.width + prior.x, v.y * prior.height + prior.y, Exp(Min(v.width, max_growth)) * prior.width,
              Exp(Min(v.height, max_growth)) * prior.height};
    }
    if (format == BoxFormat::kCxcywhr) return FromTurnedDistances(v, prior, angle);
    return {prior.x - v.x * prior.width, prior.y - v.y * prior.height, prior.x + v.width * prior.width,
            prior.y + v.height * prior.height};
  }

  [[nodiscard]] AFTERMATH_HD BoxValues FromSigmoidOffsets(const BoxValues& raw, const Prior& prior) const {
    const auto twice = [&](float value) { return 2 * (needs_sigmoid ? Sigmoid(value) : value); };
    const float width = twice(raw.width);
    const float height = twice(raw.height);
    return {prior.x + (twice(raw.x) - 0.5F) * prior.step_x, prior.y + (twice(raw.y) - 0.5F) * prior.step_y,
            width * width * prior.width, height * height * prior.height};
  }

  // The distances run along the axes of the turned box.
  static AFTERMATH_HD BoxValues FromTurnedDistances(const BoxValues& v, const Prior& prior, float angle) {
    const Rotation turn = RotationBy(IsFinite(angle) ? angle : 0);
    const float along = (v.width - v.x) / 2;
    const float across = (v.height - v.y) / 2;
    return {prior.x + (along * turn.cos - across * turn.sin) * prior.width,
            prior.y + (along * turn.sin + across * turn.cos) * prior.height, (v.x + v.width) * prior.width,
            (v.y + v.height) * prior.height};
  }

  [[nodiscard]] AFTERMATH_HD BoxValues Trimmed(const BoxValues& values, const AxisBox& bounds) const {
    const AxisBox box = CornersOf(values, format);
    if (!clips) return {box.x1, box.y1, box.x2, box.y2};
    const auto x = [&](float value) { return Min(Max(value, bounds.x1), bounds.x2); };
    const auto y = [&](float value) { return Min(Max(value, bounds.y1), bounds.y2); };
    return {x(box.x1), y(box.y1), x(box.x2), y(box.y2)};
  }

  // Returns the last value, which is an oriented box's angle.
  AFTERMATH_HD float DecodeExtras(const Extras& layout, const Row& row, const Prior& prior, float* written) const {
    float value = 0;
    for (int extra = 0; extra < layout.count; ++extra) {
      value = row[extra];
      if (extra < layout.keypoint_values) {
        value = DecodeKeypoint(value, extra % layout.keypoint_dims, prior);
      } else if (extra == layout.count - 1 && format == BoxFormat::kCxcywhr && extras_coding == ExtrasCoding::kYolov8) {
        value = (Sigmoid(value) - 0.25F) * std::numbers::pi_v<float>;
      }
      written[extra] = value;
    }
    return value;
  }

  [[nodiscard]] AFTERMATH_HD float DecodeKeypoint(float raw, int axis, const Prior& prior) const {
    if (extras_coding == ExtrasCoding::kNone) return raw;
    if (axis == 2) return extras_coding == ExtrasCoding::kLandmarks ? raw : Sigmoid(raw);
    const float offset = extras_coding == ExtrasCoding::kYolov8 ? 2 * raw - 0.5F : raw;
    return axis == 0 ? prior.x + offset * scales.x * prior.width : prior.y + offset * scales.y * prior.height;
  }
};

}  // namespace aftermath::detection
