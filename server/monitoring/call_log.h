// Lines about calls. Each carries the caller's trace id, if it sent one.
#pragma once

#include "server/base/call_context.h"
#include "server/monitoring/outcome.h"

namespace aftermath::server {

// Logs how a call or one of its requests ended, if --log-requests or --log-level asks for that, or the fault is the
// server's own.
void LogEnd(const CallContext& call, const Status& status, const RequestOutcome* request = nullptr);

}  // namespace aftermath::server
