#pragma once

#include <netdb.h>
#include <sys/un.h>

#include <memory>

#include "proto/wire/address.h"

namespace aftermath::server {

// Throws an error that names the cause if the address is taken or cannot be bound. gRPC itself would replace another
// server's live Unix socket, and would start with only some of a host's addresses bound.
void CheckAvailable(const wire::Address& address);

// The socket address of a Unix socket. Throws if its path is too long.
sockaddr_un NameOf(const wire::Address& address);

// The socket addresses of a host and port. Throws if the host is unknown.
std::unique_ptr<addrinfo, void (*)(addrinfo*)> Resolve(const wire::Address& address);

// Whether only this machine can reach the address. Throws if its host is unknown.
bool IsLocal(const wire::Address& address);

}  // namespace aftermath::server
