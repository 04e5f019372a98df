#include "server/monitoring/call_log.h"

#include <array>
#include <vector>

#include "server/base/status.h"
#include "server/monitoring/log.h"
#include "server/monitoring/trace_parent.h"

namespace aftermath::server {
namespace {

constexpr std::array<std::string_view, kPhases.size()> kPhaseFields = {"queue_us", "copy_in_us", "compute_us",
                                                                       "copy_out_us"};

int64_t Microseconds(Clock::duration time) { return std::chrono::round<std::chrono::microseconds>(time).count(); }

void AddFields(const RequestOutcome& request, std::vector<LogField>& fields) {
  fields.insert(fields.end(), {{"operator", OperatorLabel(request.op)},
                               {"device", DeviceLabel(request.device)},
                               {"received_bytes", request.received_bytes},
                               {"sent_bytes", request.sent_bytes},
                               {"total_us", Microseconds(request.total)}});
  for (const Phase phase : kPhases) {
    const auto spent = request.phases[phase];
    if (spent) fields.push_back({kPhaseFields.at(static_cast<size_t>(phase)), Microseconds(*spent)});
  }
}

std::string Summary(const CallContext& call, const Status& status) {
  if (status.ok()) return fmt::format("{} succeeded", call.method());
  // The message of a wrong request may quote an element, and tensors stay out of the log.
  const bool may_quote = status.code == StatusCode::kInvalidArgument;
  return fmt::format("{:.200} failed: {}", call.method(), may_quote ? "an invalid argument" : status.message);
}

}  // namespace

void LogEnd(const CallContext& call, const Status& status, const RequestOutcome* request) {
  const LogOptions& options = CurrentLogOptions();
  if (status.ok() && options.requests != LoggedRequests::kAll) return;
  LogLevel level = options.requests == LoggedRequests::kNone ? LogLevel::kDebug : LogLevel::kInfo;
  if (status.code == StatusCode::kInternal) level = LogLevel::kError;
  if (level < options.level) return;

  std::vector<LogField> fields = {{"code", StatusName(status.code)}};
  if (request != nullptr) AddFields(*request, fields);
  if (const std::optional<TraceParent> parent = TraceParent::Parse(call.traceparent())) {
    fields.insert(fields.end(), {{"trace_id", parent->trace_id}, {"span_id", parent->span_id}});
  }
  LogLine(level, Summary(call, status), fields);
}

}  // namespace aftermath::server
