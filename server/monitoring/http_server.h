// Plain HTTP for probes and scrapes. One thread serves every connection, so a silent client holds up no other.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <thread>

#include "proto/wire/address.h"

struct event_base;
struct evhttp;
struct evhttp_request;

namespace aftermath::server {

class HttpServer {
 public:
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
  void Answer(evhttp_request* request) const;

  wire::Address address_;
  const Pages pages_;
  std::unique_ptr<event_base, void (*)(event_base*)> loop_;
  std::unique_ptr<evhttp, void (*)(evhttp*)> http_;
  std::jthread thread_;
};

}  // namespace aftermath::server
