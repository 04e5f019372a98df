#pragma once

#include "client/client.h"

namespace aftermath::bench {

// The request with its large inputs in the client's buffers, as when a model has written them there, and with a buffer
// for each large output.
client::Request InSharedMemory(const client::Client& client, const client::Request& request, bool on_gpu);

}  // namespace aftermath::bench
