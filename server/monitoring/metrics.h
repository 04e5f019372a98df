// The server's Prometheus metrics. Every series exists from the start, so counting a request looks up no label.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "server/base/config.h"
#include "server/monitoring/outcome.h"

namespace aftermath::server {

// How busy the executor is with small and with large requests.
struct ExecutorLoad {
  struct Part {
    int64_t slots = 0;
    int64_t busy = 0;
    int64_t queued = 0;
  };
  Part small;
  Part large;
};

// What is read at each scrape, and so costs a request nothing.
struct Gauges {
  bool ready = false;
  ExecutorLoad load;
  int64_t held_bytes = 0;
  int64_t regions = 0;
};

// Thread-safe.
class Metrics {
 public:
  // `device_label` is such as "cuda:0", and `device_name` is the GPU's model or the number of threads.
  Metrics(const Config& config, Device device, const std::string& device_label, const std::string& device_name);
  Metrics(const Metrics&) = delete;
  Metrics& operator=(const Metrics&) = delete;
  ~Metrics();

  void Count(const RequestOutcome& outcome);
  void Count(DropReason reason);
  void CountDirectCall();

  // In Prometheus's text format.
  [[nodiscard]] std::string Render(const Gauges& gauges) const;
  // For a server that is still warming up.
  [[nodiscard]] static std::string RenderStarting();

 private:
  struct Series;
  std::unique_ptr<Series> series_;
};

}  // namespace aftermath::server
