// The life of the server's process, from warm-up to exit.
#pragma once

#include <functional>

#include "server/base/config.h"
#include "server/pipeline/backend.h"

namespace aftermath::server {

// Serves until SIGTERM, SIGINT or the loss of the GPU, and then ends the process. Throws if it cannot start. Call it
// before any other thread exists.
[[noreturn]] void Serve(const Config& config,
                        const std::function<Backend(const Config&, const Executor::DeviceLost&)>& open_backend);

}  // namespace aftermath::server
