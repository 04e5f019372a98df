// Calls an Aftermath server.
//
//   const Client client("unix:/run/aftermath.sock");
//   const Outputs kept = client.Call(Request("nms")
//                                        .Set("boxes", Tensor({count, 4}, std::move(boxes)))
//                                        .Set("scores", Tensor({count}, std::move(scores)))
//                                        .Set("iou_threshold", 0.5));
//   for (int32_t index : kept["indices"].As<int32_t>()) ...
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "client/error.h"
#include "client/request.h"
#include "proto/wire/address.h"

namespace aftermath::client {

struct Options {
  // For a whole call, retries included.
  std::chrono::milliseconds timeout = std::chrono::seconds(30);
  // Waits until the timeout for a server that is still starting, instead of failing at once.
  bool wait_for_server = false;
};

struct ServerInfo {
  std::string version;
  std::string device;       // "cpu" or "cuda:N".
  std::string device_name;  // The GPU's model, or the number of CPU threads.
  std::vector<std::string> operators;
  std::map<std::string, int64_t> limits;  // By the server flag that sets each.
};

// Connects on first use, and again whenever the connection is lost. Copies share the connection, and any number of
// threads may call at once. Every method throws Error.
class Client {
 public:
  // `address` is "host:port" or "unix:PATH". Calls take turns among the addresses that a host name resolves to.
  explicit Client(std::string_view address = wire::kDefaultAddress, const Options& options = {});

  // `timeout` overrides the client's.
  [[nodiscard]] Outputs Call(const Request& request, std::optional<std::chrono::milliseconds> timeout = {}) const;

  [[nodiscard]] ServerInfo Info() const;
  // False while the server is starting or stopping.
  [[nodiscard]] bool Serving() const;

 private:
  class Connection;

  Options options_;
  std::shared_ptr<const Connection> connection_;
};

}  // namespace aftermath::client
