// The two kinds of call that carry requests to operators.
#pragma once

#include <functional>
#include <memory>

#include "server/frontends/call.h"
#include "server/pipeline/operator_request.h"

namespace aftermath::server {

using MakeRequest = std::function<std::shared_ptr<OperatorRequest>(Call& call)>;

// A call of one request.
Route UnaryOperatorRoute(MakeRequest make_request);
// A call of any number of requests, which run one after another. It may stay idle for as long as its caller likes.
Route StreamOperatorRoute(MakeRequest make_request);

}  // namespace aftermath::server
