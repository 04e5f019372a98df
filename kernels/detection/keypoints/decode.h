// What `keypoints` does with one keypoint once the peaks of its maps are known, on either device.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/core/cuda_context.h"
#include "kernels/core/report.h"
#include "kernels/detection/boxes/coding.h"
#include "kernels/detection/keypoints/refine.h"

namespace aftermath::keypoints {

enum class FaultKind : uint8_t { kBox, kHeatmap, kSimccY };
enum class SimccScore : uint8_t { kMin, kMean };

// The part of the image that the model saw for each person.
struct Crops {
  struct Span {
    double centre;
    double size;
  };
  struct Crop {
    Span x;
    Span y;
  };

  AnyArray boxes;
  detection::BoxFormat format;
  float scale;
  double aspect_ratio;  // Width over height, or 0 to leave the box's own.

  [[nodiscard]] AFTERMATH_HD Crop Of(int person, Report& report) const {
    Crop crop{Along(int64_t{4} * person, report), Along(int64_t{4} * person + 1, report)};
    if (aspect_ratio == 0) return crop;
    return {{crop.x.centre, Max(crop.x.size, crop.y.size * aspect_ratio)},
            {crop.y.centre, Max(crop.y.size, crop.x.size / aspect_ratio)}};
  }

 private:
  [[nodiscard]] AFTERMATH_HD double Checked(int64_t position, Report& report) const {
    const float value = boxes.Float(position);
    if (!IsFinite(value)) report.Fail(FaultKind::kBox, position);
    return value;
  }

  [[nodiscard]] AFTERMATH_HD Span Along(int64_t position, Report& report) const {
    const double first = Checked(position, report);
    const double second = Checked(position + 2, report);
    const double size = format == detection::BoxFormat::kXyxy ? second - first : second;
    return {format == detection::BoxFormat::kCxcywh ? first : first + size / 2, fabs(size) * scale};
  }
};

struct Decoder {
  int count;  // The keypoints of all the people.
  Maps heatmaps;
  Maps simcc_y;  // With these, `heatmaps` are the vectors for x.
  Refinement refinement;
  SimccScore simcc_score;
  bool align_corners;
  Blur blur;
  Crops crops;
  float* keypoints;
  Report* report;

  // All the team's threads call it with the same peaks. `y_peak` is only for SimCC.
  template <class Team>
  AFTERMATH_HD void Decode(int keypoint, const ArgMax& peak, const ArgMax& y_peak, Window& window) const {
    Point point = Refine<Team>(heatmaps.Of(keypoint), peak, FaultKind::kHeatmap, window);
    float score = peak.value;
    if (simcc_y) {
      point.y = Refine<Team>(simcc_y.Of(keypoint), y_peak, FaultKind::kSimccY, window).x;
      score = simcc_score == SimccScore::kMin ? Min(score, y_peak.value) : score / 2 + y_peak.value / 2;
    }
    if (Team::Index() != 0) return;
    const Crops::Crop crop = crops.Of(keypoint / heatmaps.keypoints, *report);
    float* row = keypoints + int64_t{3} * keypoint;
    row[0] = ToImage(point.x, heatmaps.width, crop.x);
    row[1] = ToImage(point.y, simcc_y ? simcc_y.width : heatmaps.height, crop.y);
    row[2] = score + 0.0F;  // Which of two zeros is a map's largest depends on the device.
  }

 private:
  template <class Team>
  [[nodiscard]] AFTERMATH_HD Point Refine(const Map& map, const ArgMax& peak, FaultKind fault, Window& window) const {
    if (peak.saw_nan || peak.value == INFINITY) {
      ReportBadCell<Team>(map, fault);
      return {};
    }
    const Axis x{peak.index % map.width, map.width};
    const Axis y{peak.index / map.width, map.height};
    Point shift{};
    if (refinement == Refinement::kQuarter) {
      shift = QuarterShift(map, x, y);
    } else if (refinement != Refinement::kNone) {
      shift = Dark(refinement == Refinement::kDarkUdp, x, y, window).Shift<Team>(map, blur);
    }
    return {x.peak + shift.x, y.peak + shift.y};
  }

  // If the sender has mended the cell since, this names the map's last.
  template <class Team>
  AFTERMATH_HD void ReportBadCell(const Map& map, FaultKind fault) const {
    int cell = Team::Index();
    while (cell < map.cells() && map.values.Float(map.Position(cell)) < INFINITY) cell += Team::Size();
    report->Fail(fault, map.Position(Min(cell, map.cells() - 1)));
  }

  [[nodiscard]] AFTERMATH_HD float ToImage(double cell, int cells, Crops::Span span) const {
    const int steps = align_corners ? cells - 1 : cells;
    return static_cast<float>(span.centre + (steps == 0 ? 0 : cell / steps - 0.5) * span.size);
  }
};

void EnqueueDecode(const Decoder& decoder, const CudaContext& context);

}  // namespace aftermath::keypoints
