// The server's Prometheus metrics. Every series exists from the start, so counting a request looks up no label.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "server/backend.h"
#include "server/config.h"
#include "server/monitoring/outcome.h"

namespace aftermath::server {

// Why a call ended without its request being read, or its reply delivered.
enum class Drop : uint8_t { kUnknownMethod, kStopping, kNoRoom, kStalled };

// What is read at each scrape, and so costs a request nothing.
struct Gauges {
  bool ready = false;
  Executor::Load load;
  int64_t held_bytes = 0;
  int64_t regions = 0;
};

// Thread-safe.
class Metrics {
 public:
  Metrics(const Config& config, const Backend& backend);
  Metrics(const Metrics&) = delete;
  Metrics& operator=(const Metrics&) = delete;
  ~Metrics();

  void Count(const RequestOutcome& outcome);
  void Count(Drop drop);

  // In Prometheus's text format.
  [[nodiscard]] std::string Render(const Gauges& gauges) const;
  // For a server that is still warming up.
  [[nodiscard]] static std::string RenderStarting();

 private:
  struct Series;
  std::unique_ptr<Series> series_;
};

}  // namespace aftermath::server
