#pragma once

#include <grpcpp/support/status.h>

#include <cstdint>
#include <optional>
#include <string_view>

#include "kernels/core/registry.h"
#include "server/executor/phases.h"

namespace aftermath::server {

// What is recorded of a finished request. It has nothing that a caller wrote, so callers cannot add labels.
struct RequestOutcome {
  const Operator* op = nullptr;  // Null if the request failed before that was known.
  std::optional<Device> device;  // Nothing if it failed before one was chosen.
  grpc::StatusCode code = grpc::OK;
  Clock::duration total{};
  PhaseTimes phases;
  int64_t received_bytes = 0;
  int64_t sent_bytes = 0;
};

inline std::string_view OperatorLabel(const Operator* op) { return op != nullptr ? op->name : "unknown"; }

inline std::string_view DeviceLabel(std::optional<Device> device) {
  if (!device) return "none";
  return *device == Device::kCuda ? "cuda" : "cpu";
}

}  // namespace aftermath::server
