#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "kernels/core/registry.h"
#include "server/base/status.h"
#include "server/monitoring/phases.h"

namespace aftermath::server {

// Why a call ended without its request being read, or its reply being delivered.
enum class DropReason : uint8_t { kUnknownMethod, kStopping, kNoRoom, kStalled };

// What is recorded of a finished request. It holds no text from the caller, so callers cannot add labels.
struct RequestOutcome {
  const Operator* op = nullptr;  // Null if the request failed before that was known.
  std::optional<Device> device;  // Nothing if it failed before one was chosen.
  StatusCode code = StatusCode::kOk;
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
