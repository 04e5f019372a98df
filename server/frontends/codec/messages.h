// Protobuf's own parser and writer, for the small messages of health checks, reflection and the like.
#pragma once

#include <google/protobuf/message_lite.h>

#include "server/pipeline/message.h"

namespace aftermath::server {

// Throws if the message is large or malformed.
void Parse(const ReceivedMessage& received, google::protobuf::MessageLite& message);
OutgoingMessage Serialize(const google::protobuf::MessageLite& message);

}  // namespace aftermath::server
