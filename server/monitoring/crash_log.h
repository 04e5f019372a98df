#pragma once

namespace aftermath::server {

// Has a crash leave a line in the log before the process ends. gRPC does not check all of its allocations, so running
// out of memory can be such a crash. Call it once, after StartLog.
void LogCrashes();

}  // namespace aftermath::server
