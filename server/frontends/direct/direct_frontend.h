// Direct calls: operators' requests over a plain socket beside each of gRPC's Unix sockets, with no HTTP/2 and no
// hand-off between threads. transport.proto gives the protocol.
#pragma once

#include <memory>

#include "server/frontends/direct/tickets.h"
#include "server/frontends/frontend.h"
#include "server/pipeline/pipeline.h"

namespace aftermath::server::direct {

// Each route must take one message and give one. Comes after gRPC has begun to listen. Where a socket cannot be made it
// logs a warning, and callers use gRPC.
std::unique_ptr<Frontend> StartFrontend(Pipeline& pipeline, Routes routes, Tickets& tickets);

}  // namespace aftermath::server::direct
