#pragma once

#include <memory>
#include <string>

#include "server/base/config.h"
#include "server/pipeline/executor/executor.h"

namespace aftermath::server {

// The device that operators run on, ready for requests.
struct Backend {
  std::unique_ptr<Executor> executor;
  std::string device;       // "cpu" or "cuda:N".
  std::string description;  // The GPU's model, or the number of threads.
};

// Logs which device it chose and why. Throws if the one that the configuration demands is unusable.
Backend OpenBackend(const Config& config, const Executor::DeviceLost& device_lost);

}  // namespace aftermath::server
