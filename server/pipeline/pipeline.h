// What the requests of every front end share. The pipeline knows neither gRPC nor protobuf.
#pragma once

#include <string>

#include "server/base/config.h"
#include "server/monitoring/metrics.h"
#include "server/pipeline/admission.h"
#include "server/pipeline/backend.h"
#include "server/pipeline/held_bytes.h"
#include "server/pipeline/models.h"
#include "server/pipeline/regions/registry.h"
#include "server/pipeline/router.h"

namespace aftermath::server {

// It must outlive the front ends, and the configuration and the back end must outlive it.
struct Pipeline {
  // Throws if the presets have a mistake.
  Pipeline(const Config& config, const Backend& backend);

  [[nodiscard]] std::string RenderMetrics() const;

  const Config& config;
  const Backend& backend;
  Executor& executor;
  const Models models;
  Admission admission;
  HeldBytes held_bytes;
  RegionRegistry regions;
  Router router;
  Metrics metrics;
};

}  // namespace aftermath::server
