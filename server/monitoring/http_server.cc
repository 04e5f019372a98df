#include "server/monitoring/http_server.h"

#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/thread.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <stdexcept>
#include <utility>

#include "server/log.h"
#include "server/rpc/listeners.h"

namespace aftermath::server {
namespace {

constexpr int kSilenceSeconds = 5;
constexpr int kMaxHeaderBytes = 16 << 10;

event_base* NewLoop() {
  event_set_log_callback([](int, const char* text) { Log(LogLevel::kDebug, "libevent: {:.1000}", text); });
  evthread_use_pthreads();
  event_base* loop = event_base_new();
  if (loop == nullptr) throw std::runtime_error("cannot make the event loop for --http-listen");
  return loop;
}

int PortOf(int socket) {
  sockaddr_in6 name{};  // An IPv4 address has its port in the same place.
  socklen_t length = sizeof(name);
  getsockname(socket, reinterpret_cast<sockaddr*>(&name), &length);
  return ntohs(name.sin6_port);
}

}  // namespace

HttpServer::HttpServer(wire::Address address, Pages pages)
    : address_(std::move(address)),
      pages_(std::move(pages)),
      loop_(NewLoop(), event_base_free),
      http_(evhttp_new(loop_.get()), evhttp_free) {
  evhttp_set_allowed_methods(http_.get(), EVHTTP_REQ_GET);
  evhttp_set_timeout(http_.get(), kSilenceSeconds);
  evhttp_set_max_headers_size(http_.get(), kMaxHeaderBytes);
  evhttp_set_max_body_size(http_.get(), 0);
  evhttp_set_default_content_type(http_.get(), "text/plain; version=0.0.4; charset=utf-8");
  evhttp_set_gencb(
      http_.get(), [](evhttp_request* request, void* self) { static_cast<HttpServer*>(self)->Answer(request); }, this);

  CheckAvailable(address_);
  evhttp_bound_socket* bound = evhttp_bind_socket_with_handle(http_.get(), address_.bare_host().c_str(), address_.port);
  if (bound == nullptr) throw std::runtime_error(fmt::format("cannot listen on {}", address_.ToString()));
  address_.port = PortOf(evhttp_bound_socket_get_fd(bound));
  thread_ = std::jthread([this] { event_base_dispatch(loop_.get()); });
}

HttpServer::~HttpServer() { event_base_loopexit(loop_.get(), nullptr); }

void HttpServer::Answer(evhttp_request* request) const {
  const char* path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
  const auto found = pages_.find(path != nullptr ? path : "");
  if (found == pages_.end()) return evhttp_send_error(request, HTTP_NOTFOUND, nullptr);
  const Page page = found->second();
  evbuffer_add(evhttp_request_get_output_buffer(request), page.text.data(), page.text.size());
  evhttp_send_reply(request, page.available ? HTTP_OK : HTTP_SERVUNAVAIL, nullptr, nullptr);
}

}  // namespace aftermath::server
