#include "server/frontends/direct/tickets.h"

#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "aftermath/v1/transport.pb.h"
#include "proto/wire/direct.h"
#include "proto/wire/schema.h"
#include "server/frontends/codec/messages.h"

namespace aftermath::server::direct {

std::string Tickets::Issue() {
  std::string ticket(sizeof(wire::DirectTicket), 0);
  if (getentropy(ticket.data(), ticket.size()) != 0) throw std::system_error(errno, std::generic_category());
  const std::scoped_lock lock(mutex_);
  waiting_.insert(ticket);
  return ticket;
}

bool Tickets::Withdraw(const std::string& ticket) {
  const std::scoped_lock lock(mutex_);
  return waiting_.erase(ticket) > 0;
}

void AddOpenDirect(Routes& routes, Tickets& tickets) {
  const std::string path = wire::MethodPath(*wire::Service().FindMethodByName("OpenDirect"));
  routes[path] = SimpleRoute([&tickets](const ReceivedMessage& message, Call& call) {
    if (!call.is_local()) {
      throw Error(ErrorCode::kPermissionDenied, "only a caller on a Unix socket may make direct calls");
    }
    v1::OpenDirectRequest request;
    ParseKnownFields(message, request);
    if (!tickets.Withdraw(request.ticket())) {
      throw StatusError(StatusCode::kNotFound, "ticket: no connection to this server is waiting with it");
    }
    call.Reply(OutgoingMessage::Allocate(0));
  });
}

}  // namespace aftermath::server::direct
