// Plain HTTP for probes and scrapes. One thread serves every connection, so a silent client holds up no other.
//
// A connection gets one reply and is closed, and only a few are open at once, which bounds memory and descriptors.
// libevent's own HTTP server can bound neither, so only its sockets and buffers are used.
#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <thread>

#include "proto/wire/address.h"

struct event_base;
struct evconnlistener;

namespace aftermath::server {

class HttpServer {
 public:
  // A further connection closes the oldest, so that silent clients cannot lock a probe out.
  static constexpr int kMaxConnections = 64;

  struct Page {
    bool available = true;  // Status 200, or else 503.
    std::string text;
  };
  // By path.
  using Pages = std::map<std::string, std::function<Page()>, std::less<>>;

  // Throws if it cannot listen.
  HttpServer(wire::Address address, Pages pages);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  ~HttpServer();

  // With the port that was picked, if the caller's was 0.
  [[nodiscard]] const wire::Address& address() const { return address_; }

 private:
  class Connection;

  void Accept(int socket);
  void PauseAccepting();
  [[nodiscard]] std::string Respond(std::string_view request_line) const;

  wire::Address address_;
  const Pages pages_;
  std::unique_ptr<event_base, void (*)(event_base*)> loop_;
  std::unique_ptr<evconnlistener, void (*)(evconnlistener*)> listener_;
  std::list<Connection> connections_;  // The oldest is first.
  std::jthread thread_;
};

}  // namespace aftermath::server
