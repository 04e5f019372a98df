#pragma once

#include "proto/wire/address.h"

namespace aftermath::server {

// Throws an error that names the cause if the address is taken or cannot be bound. gRPC itself would replace another
// server's live Unix socket, and settle for some of a host's addresses.
void CheckAvailable(const wire::Address& address);

// Whether only this machine can reach the address. Throws if its host is unknown.
bool IsLocal(const wire::Address& address);

}  // namespace aftermath::server
