#include "server/pipeline/backend.h"

#include <stdexcept>

#include "kernels/runtime/gpu.h"
#include "server/monitoring/log.h"

namespace aftermath::server {
namespace {

Backend Open(Device device, const Config& config, const Executor::DeviceLost& device_lost, std::string_view why,
             LogLevel level = LogLevel::kInfo) {
  Backend backend{nullptr, "cpu", fmt::format("{} thread{}", config.threads, config.threads == 1 ? "" : "s")};
  if (device == Device::kCuda) {
    backend = {nullptr, fmt::format("cuda:{}", config.gpu), OpenGpu(config.gpu).name};
    PreferSmallFetches();
  }
  const Target target{device, config.limits, static_cast<int>(config.threads)};
  backend.executor = std::make_unique<Executor>(target, config.gpu, config.executor, device_lost);
  Log(level, "using {} ({}), {}", backend.device, backend.description, why);
  return backend;
}

}  // namespace

Backend OpenBackend(const Config& config, const Executor::DeviceLost& device_lost) {
  constexpr std::string_view kAsked = "as --device asks";
  if (config.device == Device::kCpu) return Open(Device::kCpu, config, device_lost, kAsked);
  try {
    return Open(Device::kCuda, config, device_lost, config.device ? kAsked : "since it is a usable GPU");
  } catch (const Error& error) {
    if (!config.device) {
      // Whoever has installed a driver expects the GPU to be used.
      return Open(Device::kCpu, config, device_lost, fmt::format("since there is no usable GPU: {}", error.what()),
                  HasGpuDriver() ? LogLevel::kWarning : LogLevel::kInfo);
    }
    throw std::runtime_error(fmt::format("--device cuda:{}: there is no usable GPU: {}", config.gpu, error.what()));
  }
}

}  // namespace aftermath::server
