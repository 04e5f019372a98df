#pragma once

#include "kernels/core/error.h"

namespace aftermath::server {

// What callers are told after a fatal CUDA error.
inline Error DeviceIsLost() { return {ErrorCode::kUnavailable, "the server has lost its GPU and is stopping"}; }

}  // namespace aftermath::server
