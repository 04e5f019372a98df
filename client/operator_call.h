// The steps of an operator's call that are the same over every transport. Not part of the library's interface.
#pragma once

#include <functional>
#include <vector>

#include "client/codec.h"
#include "client/connection.h"

namespace aftermath::client {

// Takes a serialised request to the server and fills in the response, or throws the server's refusal.
using Transport = std::function<void(const google::protobuf::MethodDescriptor& method,
                                     const std::vector<Piece>& request, google::protobuf::Message& response)>;

// Shrinks and encodes the request, registers again any region that the server has lost, and decodes the response.
Outputs CallOperator(const Request& request, bool shrink, const Deadline& deadline, const Transport& transport);

}  // namespace aftermath::client
