#include "server/monitoring/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

#include <array>
#include <map>
#include <utility>
#include <vector>

#include "server/base/status.h"
#include "server/monitoring/log.h"

namespace aftermath::server {
namespace {

using prometheus::Counter;
using prometheus::Histogram;
using prometheus::Labels;
using prometheus::Registry;

constexpr std::array kDropNames = {"unknown_method", "stopping", "no_room", "stalled"};
constexpr std::array kErrorCodes = {StatusCode::kCancelled,        StatusCode::kInvalidArgument,
                                    StatusCode::kDeadlineExceeded, StatusCode::kNotFound,
                                    StatusCode::kPermissionDenied, StatusCode::kResourceExhausted,
                                    StatusCode::kInternal,         StatusCode::kUnavailable};

Counter* AddCounter(Registry& registry, const char* name, const char* help, const Labels& labels) {
  return &prometheus::BuildCounter().Name(name).Help(help).Register(registry).Add(labels);
}

Histogram* AddTimer(Registry& registry, const char* name, const char* help, const Labels& labels) {
  const Histogram::BucketBoundaries seconds = {10e-6, 25e-6, 50e-6, 100e-6, 250e-6, 500e-6, 1e-3, 2.5e-3,
                                               5e-3,  10e-3, 25e-3, 50e-3,  0.1,    0.25,   1,    10};
  return &prometheus::BuildHistogram().Name(name).Help(help).Register(registry).Add(labels, seconds);
}

void AddGauge(Registry& registry, const char* name, const char* help, const Labels& labels, int64_t value) {
  prometheus::BuildGauge().Name(name).Help(help).Register(registry).Add(labels).Set(static_cast<double>(value));
}

void AddReadiness(Registry& registry, bool ready) {
  AddGauge(registry, "aftermath_ready", "1 from the end of warm-up until the server is told to stop.", {}, ready);
}

void AddLoad(Registry& registry, const char* size, const ExecutorLoad::Part& load) {
  const Labels labels = {{"size", size}};
  AddGauge(registry, "aftermath_slots", "Requests that can run at once.", labels, load.slots);
  AddGauge(registry, "aftermath_busy_slots", "Requests that are running.", labels, load.busy);
  AddGauge(registry, "aftermath_queued_requests", "Requests that wait for a slot.", labels, load.queued);
}

Labels With(Labels labels, const char* name, std::string_view value) {
  labels.emplace(name, value);
  return labels;
}

double Seconds(Clock::duration time) { return std::chrono::duration<double>(time).count(); }

std::string ToText(const Registry& registry) { return prometheus::TextSerializer().Serialize(registry.Collect()); }

// The series of one operator on one device.
class RequestSeries {
 public:
  RequestSeries(Registry& registry, const Operator* op, std::optional<Device> device) {
    const Labels labels = {{"operator", std::string(OperatorLabel(op))}, {"device", std::string(DeviceLabel(device))}};
    requests_ = AddCounter(registry, "aftermath_requests_total", "Finished requests, failed ones included.", labels);
    received_ = AddCounter(registry, "aftermath_received_bytes_total", "Bytes of request messages.", labels);
    for (const StatusCode code : kErrorCodes) {
      errors_[code] = AddCounter(registry, "aftermath_errors_total", "Failed requests, by gRPC status.",
                                 With(labels, "code", StatusName(code)));
    }
    if (!device) return;
    sent_ = AddCounter(registry, "aftermath_sent_bytes_total", "Bytes of reply messages.", labels);
    total_ =
        AddTimer(registry, "aftermath_request_seconds", "From a whole request to its reply, if it succeeds.", labels);
    const auto copy = [&](std::string_view direction) {
      return AddTimer(registry, "aftermath_copy_seconds", "Copying tensors out of a request, or into a reply.",
                      With(labels, "direction", direction));
    };
    phases_ = {
        AddTimer(registry, "aftermath_queue_seconds", "Waiting for a slot.", labels), copy("in"),
        AddTimer(registry, "aftermath_compute_seconds", "Running, with any transfers to and from the GPU.", labels),
        copy("out")};
  }

  void Count(const RequestOutcome& outcome) const {
    requests_->Increment();
    received_->Increment(static_cast<double>(outcome.received_bytes));
    if (outcome.code == StatusCode::kOk) {
      sent_->Increment(static_cast<double>(outcome.sent_bytes));
      total_->Observe(Seconds(outcome.total));
    } else {
      errors_.at(errors_.contains(outcome.code) ? outcome.code : StatusCode::kInternal)->Increment();
    }
    for (const Phase phase : kPhases) {
      if (const auto spent = outcome.phases[phase]) phases_.at(static_cast<size_t>(phase))->Observe(Seconds(*spent));
    }
  }

 private:
  Counter* requests_;
  Counter* received_;
  std::map<StatusCode, Counter*> errors_;
  // These are null for requests that were refused before a device was chosen.
  Counter* sent_ = nullptr;
  Histogram* total_ = nullptr;
  std::array<Histogram*, kPhases.size()> phases_{};
};

}  // namespace

struct Metrics::Series {
  Registry registry;
  std::map<std::pair<const Operator*, std::optional<Device>>, RequestSeries> requests;
  std::vector<Counter*> drops;
  Counter* direct_calls = nullptr;
};

Metrics::Metrics(const Config& config, Device device, const std::string& device_label, const std::string& device_name)
    : series_(std::make_unique<Series>()) {
  Registry& registry = series_->registry;
  const auto add = [&](const Operator* op, std::optional<Device> ran_on) {
    series_->requests.try_emplace({op, ran_on}, registry, op, ran_on);
  };
  add(nullptr, std::nullopt);
  for (const Operator& op : Operators()) {
    add(&op, std::nullopt);
    add(&op, device);
    if (!config.device) add(&op, Device::kCpu);
  }
  for (const char* reason : kDropNames) {
    series_->drops.push_back(AddCounter(registry, "aftermath_dropped_calls_total",
                                        "Calls that ended without a request read or a reply delivered.",
                                        {{"reason", reason}}));
  }
  series_->direct_calls = AddCounter(registry, "aftermath_direct_calls_total", "Calls that skipped gRPC.", {});
  AddGauge(registry, "aftermath_info", "The server's version and device.",
           {{"version", AFTERMATH_VERSION}, {"device", device_label}, {"device_name", device_name}}, 1);
  Config values = config;
  for (const Setting& setting : Settings(values)) {
    AddGauge(registry, "aftermath_limit", "The value of each numeric flag.", {{"flag", std::string(setting.flag)}},
             setting.value);
  }
}

Metrics::~Metrics() = default;

void Metrics::Count(const RequestOutcome& outcome) {
  series_->requests.at({outcome.op, outcome.device}).Count(outcome);
}

void Metrics::Count(DropReason reason) { series_->drops.at(static_cast<size_t>(reason))->Increment(); }

void Metrics::CountDirectCall() { series_->direct_calls->Increment(); }

std::string Metrics::Render(const Gauges& gauges) const {
  Registry now;
  AddReadiness(now, gauges.ready);
  AddLoad(now, "small", gauges.load.small);
  AddLoad(now, "large", gauges.load.large);
  AddGauge(now, "aftermath_held_bytes", "Requests that have arrived and replies that have not left.", {},
           gauges.held_bytes);
  AddGauge(now, "aftermath_regions", "Shared regions that are registered or still in use.", {}, gauges.regions);
  AddCounter(now, "aftermath_dropped_log_lines_total", "Log lines that standard error did not take in time.", {})
      ->Increment(static_cast<double>(DroppedLogLines()));
  return ToText(now) + ToText(series_->registry);
}

std::string Metrics::RenderStarting() {
  Registry now;
  AddReadiness(now, false);
  return ToText(now);
}

}  // namespace aftermath::server
