// What the panoptic operators can find in the data.
#pragma once

#include <cstdint>

namespace aftermath::panoptic {

inline constexpr uint32_t kClassBits = 16;
inline constexpr uint32_t kMaxClass = (1U << kClassBits) - 1;
inline constexpr uint32_t kDefaultVoidLabel = 255;
inline constexpr uint32_t kMaxInstance = 0x7fffffffU;
inline constexpr uint32_t kMaxPairs = 1U << 18;  // Distinct pairs of a thing class and an instance, in one image.

// Kinds are in the order of the steps that find them, so that a step which ran on faulty data cannot hide the cause.
// Each comment says what Fault::position holds.
enum class FaultKind : uint8_t {
  kNanLogit,        // At an element.
  kNanHeat,         // At an element.
  kTooMuchWork,     // At no position.
  kNanOffset,       // At an element.
  kBadClass,        // At an element.
  kBadInstance,     // At an element.
  kTooManyPairs,    // At an image.
  kAmbiguousVoid,   // At the highest class.
  kNumberTooLarge,  // At image << kClassBits | class.
  kLabelTooLarge,   // Likewise.
  kVoidTooLarge,    // At an image.
};

// What a run can ask to have enlarged: three arrays of each image, and the rounds of grouping on the GPU.
enum class Capacity : uint8_t { kRegions, kPairs, kPeaks, kRounds };

}  // namespace aftermath::panoptic
