#pragma once

#include <span>

#include "kernels/detect/head.h"

namespace aftermath::detect {

// Shows each of `bests`, which are those of the anchors from `first` on, at least the values that are not below the
// head's floor.
void SeePossibleValues(const Head& head, Anchor first, std::span<Best> bests);

}  // namespace aftermath::detect
