// CUDA's part in sharing memory. For threads that use the server's GPU.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "server/pipeline/regions/region.h"

namespace aftermath::server {

// Pins host memory for as long as the result lives. Null if the driver will not: copies are then only slower.
std::shared_ptr<void> TryToPin(std::span<std::byte> memory);

// Opens part of another process's allocation on GPU `gpu`. Throws if the handle is not that of one.
std::unique_ptr<Region> OpenCudaHandle(std::string_view handle, ByteRange range, int gpu);

}  // namespace aftermath::server
