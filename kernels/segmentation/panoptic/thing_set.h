// Which classes are things.
#pragma once

#include <cstdint>

#include "kernels/core/portable.h"

namespace aftermath::panoptic {

// A bit for each class. The first 2,048 bits travel in the kernel's arguments, so that most requests need no copy to
// the GPU.
struct ThingSet {
  static constexpr uint32_t kInlineWords = 64;

  uint32_t lowest;
  uint32_t range;  // No thing is at or above lowest + range.
  bool gapless;    // Every class in the range is a thing.
  const uint32_t* extra_words;
  uint32_t words[kInlineWords];

  [[nodiscard]] AFTERMATH_HD bool MayContain(uint32_t label) const { return label - lowest < range; }

  // Returns 1 for a thing and otherwise 0, by arithmetic, because a branch would be mispredicted on noisy maps.
  [[nodiscard]] AFTERMATH_HD uint32_t Bit(uint32_t label) const {
    const uint32_t possible = MayContain(label);
    if (gapless) return possible;
    const uint32_t word = label / 32 & -possible;
    return (word < kInlineWords ? words[word] : extra_words[word - kInlineWords]) >> (label % 32) & possible;
  }
};

}  // namespace aftermath::panoptic
