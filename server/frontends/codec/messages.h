// Protobuf's own parser and writer, for the small messages of health checks, reflection and the like.
#pragma once

#include <google/protobuf/message.h>

#include "server/pipeline/message.h"

namespace aftermath::server {

// Throws if the message is large or malformed.
void Parse(const ReceivedMessage& received, google::protobuf::MessageLite& message);
// Also throws if it has a field that this server does not know.
void ParseKnownFields(const ReceivedMessage& received, google::protobuf::Message& request);
OutgoingMessage Serialize(const google::protobuf::MessageLite& message);

}  // namespace aftermath::server
