#pragma once

#include <cstdint>

namespace aftermath::detection {

// The length of a round after a full sort: about a millisecond. LazySortLimits bound the lazy sort's one round.
inline constexpr int64_t kRoundClocks = 2'000'000;

}  // namespace aftermath::detection
