// Fewer bytes for the same answer. Not part of the library's interface.
#pragma once

#include <cstddef>
#include <optional>

#include "client/request.h"

namespace aftermath::client {

// Up to this many bytes, looking for savings takes longer than sending everything.
inline constexpr size_t kTooSmallToShrink = 32 << 10;

// A `detect` request with only the anchors that can pass its threshold or cause an error. Nothing if that is no
// smaller, or if anything about the request is in doubt.
std::optional<Request> WithFewerAnchors(const Request& request);

}  // namespace aftermath::client
