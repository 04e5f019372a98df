// Lines about calls. Each carries the caller's trace id, if it sent one.
#pragma once

#include <grpcpp/support/status.h>

#include "server/monitoring/outcome.h"
#include "server/rpc/call.h"

namespace aftermath::server {

// Logs how a call or one of its requests ended, if --log-requests or --log-level asks for that, or the fault is the
// server's own.
void LogEnd(const Call& call, const grpc::Status& status, const RequestOutcome* request = nullptr);

}  // namespace aftermath::server
