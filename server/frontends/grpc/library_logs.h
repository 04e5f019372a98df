#pragma once

namespace aftermath::server {

// Sends what gRPC and Protocol Buffers report to the server's log. Left alone they write to standard error in a form of
// their own, callers' strings included. Call it once.
void CaptureLibraryLogs();

}  // namespace aftermath::server
