#include "server/pipeline/pipeline.h"

namespace aftermath::server {
namespace {

bool UsesGpu(const Executor& executor) { return executor.target().device == Device::kCuda; }

}  // namespace

Pipeline::Pipeline(const Config& config, const Backend& backend)
    : config(config),
      backend(backend),
      executor(*backend.executor),
      models(config),
      held_bytes(config.max_held_bytes),
      regions(config, UsesGpu(executor) ? std::optional(config.gpu) : std::nullopt),
      router(executor.target().device, /*may_use_cpu=*/UsesGpu(executor) && !config.device),
      metrics(config, executor.target().device, backend.device, backend.description) {}

std::string Pipeline::RenderMetrics() const {
  return metrics.Render({admission.ready(), executor.load(), held_bytes.bytes(), regions.mapped()});
}

}  // namespace aftermath::server
