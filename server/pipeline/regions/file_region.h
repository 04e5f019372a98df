#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "server/pipeline/regions/region.h"

namespace aftermath::server {

// Maps part of a regular file that lies directly inside `folder`, and with `pin` prepares it for copies to the GPU.
// Throws if it is anything else, or the part is larger than `max_bytes`.
std::unique_ptr<Region> MapFile(const std::string& folder, std::string name, ByteRange range, int64_t max_bytes,
                                bool pin);

}  // namespace aftermath::server
