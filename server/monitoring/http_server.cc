#include "server/monitoring/http_server.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/listener.h>
#include <event2/thread.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <stdexcept>
#include <utility>

#include "server/base/listeners.h"
#include "server/monitoring/log.h"

namespace aftermath::server {
namespace {

constexpr timeval kIdleTimeout{5, 0};
constexpr timeval kAcceptRetryDelay{0, 100'000};
constexpr size_t kMaxRequestBytes = 16 << 10;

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

std::string Response(std::string_view status, std::string_view body = {}) {
  return fmt::format(
      "HTTP/1.1 {}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: {}\r\n"
      "Connection: close\r\n\r\n{}",
      status, body.size(), body);
}

}  // namespace

class HttpServer::Connection {
 public:
  // Takes both the socket and its buffers.
  Connection(HttpServer& server, int socket, bufferevent* buffers)
      : server_(server), socket_(socket), buffers_(buffers) {
    const auto on_read = [](bufferevent*, void* self) { static_cast<Connection*>(self)->OnRead(); };
    const auto on_written = [](bufferevent*, void* self) { static_cast<Connection*>(self)->OnWritten(); };
    const auto on_end = [](bufferevent*, int16_t, void* self) { static_cast<Connection*>(self)->Close(); };
    bufferevent_setcb(buffers_, on_read, on_written, on_end, this);
    bufferevent_set_timeouts(buffers_, &kIdleTimeout, &kIdleTimeout);
    bufferevent_enable(buffers_, EV_READ);
  }
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  // libevent would close the socket only after the whole burst of connections that it is accepting.
  ~Connection() {
    bufferevent_free(buffers_);
    close(socket_);
  }

 private:
  // Keeps the request line and skips the headers, up to the empty line that ends them.
  void OnRead() {
    evbuffer* input = bufferevent_get_input(buffers_);
    size_t length = 0;
    while (char* text = evbuffer_readln(input, &length, EVBUFFER_EOL_CRLF)) {
      const std::unique_ptr<char, void (*)(void*)> line(text, std::free);
      if (length == 0) return Reply(server_.Respond(request_line_));
      if (request_line_.empty()) request_line_.assign(text, length);
      read_bytes_ += length;
    }
    if (read_bytes_ + evbuffer_get_length(input) > kMaxRequestBytes) Reply(Response("400 Bad Request"));
  }

  void Reply(const std::string& response) {
    replied_ = true;
    bufferevent_disable(buffers_, EV_READ);
    if (bufferevent_write(buffers_, response.data(), response.size()) != 0) Close();
  }

  void OnWritten() {
    if (replied_) Close();
  }

  // Destroys this connection.
  void Close() {
    server_.connections_.remove_if([this](const Connection& connection) { return &connection == this; });
  }

  HttpServer& server_;
  const int socket_;
  bufferevent* const buffers_;
  std::string request_line_;
  size_t read_bytes_ = 0;
  bool replied_ = false;
};

HttpServer::HttpServer(wire::Address address, Pages pages)
    : address_(std::move(address)),
      pages_(std::move(pages)),
      loop_(NewLoop(), event_base_free),
      listener_(nullptr, evconnlistener_free) {
  CheckAvailable(address_);
  const auto on_accept = [](evconnlistener*, int socket, sockaddr*, int, void* self) {
    static_cast<HttpServer*>(self)->Accept(socket);
  };
  const auto resolved = Resolve(address_);
  for (const addrinfo* entry = resolved.get(); entry != nullptr && !listener_; entry = entry->ai_next) {
    listener_.reset(evconnlistener_new_bind(loop_.get(), on_accept, this,
                                            LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC | LEV_OPT_REUSEABLE,
                                            SOMAXCONN, entry->ai_addr, static_cast<int>(entry->ai_addrlen)));
  }
  if (!listener_) throw std::runtime_error(fmt::format("cannot listen on {}", address_.ToString()));
  evconnlistener_set_error_cb(listener_.get(),
                              [](evconnlistener*, void* self) { static_cast<HttpServer*>(self)->PauseAccepting(); });
  address_.port = PortOf(evconnlistener_get_fd(listener_.get()));
  thread_ = std::jthread([this] { event_base_dispatch(loop_.get()); });
}

HttpServer::~HttpServer() { event_base_loopexit(loop_.get(), nullptr); }

void HttpServer::Accept(int socket) {
  if (connections_.size() == kMaxConnections) connections_.pop_front();
  if (bufferevent* buffers = bufferevent_socket_new(loop_.get(), socket, 0)) {
    connections_.emplace_back(*this, socket, buffers);
  } else {
    close(socket);
  }
}

// Without a free descriptor the listener stays readable, and retrying at once would spin.
void HttpServer::PauseAccepting() {
  evconnlistener_disable(listener_.get());
  const auto resume = [](int, int16_t, void* listener) {
    evconnlistener_enable(static_cast<evconnlistener*>(listener));
  };
  event_base_once(loop_.get(), -1, EV_TIMEOUT, resume, listener_.get(), &kAcceptRetryDelay);
}

std::string HttpServer::Respond(std::string_view request_line) const {
  constexpr std::string_view kGet = "GET ";
  if (!request_line.starts_with(kGet)) return Response("501 Not Implemented");
  std::string_view target = request_line.substr(kGet.size());
  // A proxy may send the whole URL.
  constexpr std::string_view kScheme = "http://";
  if (target.starts_with(kScheme)) target.remove_prefix(std::min(target.find('/', kScheme.size()), target.size()));
  const auto found = pages_.find(target.substr(0, target.find_first_of("? ")));
  if (found == pages_.end()) return Response("404 Not Found");
  try {
    const Page page = found->second();
    return Response(page.available ? "200 OK" : "503 Service Unavailable", page.text);
  } catch (const std::bad_alloc&) {
    return Response("503 Service Unavailable");
  }
}

}  // namespace aftermath::server
