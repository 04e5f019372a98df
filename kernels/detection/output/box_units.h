// Notices boxes that are fractions of the input where pixels were promised, or the reverse. Mapped back, either would
// give plausible junk.
#pragma once

#include <cmath>

#include "kernels/detection/task.h"

namespace aftermath::detection {

// A box in fractions has no number beyond this, even one that reaches far outside the input.
inline constexpr float kLargestFraction = 8;
// Pixels cannot be told from fractions in a smaller input.
inline constexpr int kSmallestCheckedInput = 32;
inline constexpr int kSampledBoxes = 1024;

AFTERMATH_HD bool CouldBeFractions(const BoxValues& box) {
  return !(Max(Max(fabsf(box.x), fabsf(box.y)), Max(fabsf(box.width), fabsf(box.height))) > kLargestFraction);
}

// Whether, read as pixels, the box starts in the input's first pixel and is thinner than one. Empty boxes are padding.
AFTERMATH_HD bool IsThinnerThanFirstPixel(const BoxValues& box, BoxFormat format) {
  constexpr float kPixelLessRounding = 0.99F;
  const float side =
      format == BoxFormat::kXyxy ? Min(box.width - box.x, box.height - box.y) : Min(box.width, box.height);
  return Max(box.x, box.y) <= 1 && side > 0 && side < kPixelLessRounding;
}

// One thread checks an image that has kept `count` detections. Nearly always the best one settles it. If that lies in
// the corner, a sample of the kept boxes and of all the anchors shows whether any box reaches further.
AFTERMATH_HD_RARE void CheckBoxUnits(const Task& task, int image, const Key* kept, int count) {
  const BoxSource& source = task.source;
  const Candidate best = source.Unpack(image, kept[0]);
  const bool could_be_fractions = CouldBeFractions(source.LoadRaw(best));
  bool wrong = task.mapping.expected_units == BoxUnits::kFractions && !could_be_fractions;
  if (task.mapping.expected_units == BoxUnits::kPixels && could_be_fractions) {
    const int64_t boxes = int64_t{count} + source.boxes_per_image;
    AFTERMATH_UNROLL(1)
    for (int64_t i = 0; i < boxes; i += CeilDiv(i < count ? count : source.boxes_per_image, kSampledBoxes)) {
      const BoxValues box =
          source.LoadRaw(i < count ? source.Unpack(image, kept[i]) : Candidate{image, 0, static_cast<int>(i - count)});
      if (!CouldBeFractions(box)) return;
      wrong |= IsThinnerThanFirstPixel(box, source.format);
    }
  }
  if (wrong) task.report->Fail(FaultKind::kBoxUnits, source.Position(source.boxes, best, 0));
}

}  // namespace aftermath::detection
