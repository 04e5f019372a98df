// The small maps that masks are enlarged from. Each gives a cell a value that is positive inside the mask.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/core/element.h"
#include "kernels/detection/selection/value_range.h"

namespace aftermath::detection {

// The sigmoid less a half, within 1e-6. It uses only FP32's basic operations, so both devices give the same bits, and
// it is cheap enough for every pixel of a mask.
AFTERMATH_HD float CenteredSigmoid(float logit) {
  constexpr float kSaturated = 17;
  const float part = Min(fabsf(logit), kSaturated) * (1.0F / 32);
  // exp(part) - 1, then doubled five times. Leaving out the 1 keeps small logits precise.
  float growth = part + part * part * (0.5F + part * (1.0F / 6 + part * (1.0F / 24)));
  AFTERMATH_UNROLL(5)
  for (int doubling = 0; doubling < 5; ++doubling) growth *= growth + 2;
  // Newton's reciprocal, from a guess made of the divisor's bits. The GPU's exact division branches, and is far slower.
  constexpr uint32_t kReciprocalBits = 0x7ef311c7;
  const float divisor = 2 * growth + 4;
  auto reciprocal = BitCast<float>(kReciprocalBits - BitCast<uint32_t>(divisor));
  AFTERMATH_UNROLL(3)
  for (int step = 0; step < 3; ++step) reciprocal *= 2 - divisor * reciprocal;
  return copysignf(Min(growth * reciprocal, 0.5F), logit);
}

enum class MapKind : uint8_t {
  kPrototypes,  // A weighted sum of maps that cover the input, cut off at a box.
  kOverInput,
  kOverBox,  // Pasted: probabilities are mixed, not logits, and those beyond the map are 0.
};

struct MaskMaps {
  static constexpr float kHalf = 0.5F;

  AnyArray values;
  MapKind kind;
  bool probabilities;
  int height;
  int width;
  int channels;  // Prototypes, queries or classes.
  int channel_stride;
  int cell_stride;

  [[nodiscard]] AFTERMATH_HD int64_t Start(int64_t item, int channel) const {
    return (item * height * width * channels) + int64_t{channel} * channel_stride;
  }

  // A cell's position from the start of its map, or -1 on the border of a pasted one.
  [[nodiscard]] AFTERMATH_HD int Offset(int row, int column) const {
    if (kind != MapKind::kOverBox) return (row * width + column) * cell_stride;
    if (row < 1 || row > height || column < 1 || column > width) return -1;
    return ((row - 1) * width + column - 1) * cell_stride;
  }

  [[nodiscard]] AFTERMATH_HD ValueRange valid() const { return probabilities ? kProbabilities : ValueRange{}; }

  // What the border of a pasted map holds.
  [[nodiscard]] AFTERMATH_HD float nothing() const { return probabilities ? 0 : -INFINITY; }

  // An infinite logit becomes finite, so that a weight of 0 removes it from a mix.
  [[nodiscard]] AFTERMATH_HD float CellValue(float element) const {
    constexpr float kLargest = 1e30F;
    if (probabilities) return element - kHalf;
    return kind == MapKind::kOverBox ? CenteredSigmoid(element) : Min(Max(element, -kLargest), kLargest);
  }

  // A sample is in the mask if it is above this. A pasted mask includes the probability of exactly a half.
  [[nodiscard]] AFTERMATH_HD float highest_outside() const { return kind == MapKind::kOverBox ? -0x1p-149F : 0; }
};

}  // namespace aftermath::detection
