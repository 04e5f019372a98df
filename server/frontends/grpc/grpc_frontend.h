#pragma once

#include <memory>
#include <vector>

#include "server/frontends/call.h"
#include "server/frontends/frontend.h"
#include "server/pipeline/pipeline.h"

namespace aftermath::server {

// Serves the routes over gRPC, with its health and reflection services. Fills in the ports of `addresses` that are 0.
// Throws if it cannot listen on every address.
std::unique_ptr<Frontend> StartGrpcFrontend(Pipeline& pipeline, Routes routes, std::vector<wire::Address>& addresses);

}  // namespace aftermath::server
