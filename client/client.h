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
#include <functional>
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

class Connection;
class DirectCalls;
class StreamingCall;

// The files are in PEM form. They are read again every second, and new connections use what they then hold.
struct Tls {
  std::string ca{};           // The authorities that may sign the server's certificate. Default: the system's.
  std::string cert{};         // The client's certificate chain, for a server that demands one.
  std::string key{};          // That certificate's private key.
  std::string server_name{};  // The name that the server's certificate must have. Default: the address's host.
};

struct Options {
  // For a whole call, retries included.
  std::chrono::milliseconds timeout = std::chrono::seconds(30);
  // Waits until the timeout for a server that is still starting, instead of failing at once.
  bool wait_for_server = false;
  // Allocate hands out memory that the server reads and writes in place, and GPU memory can be shared. Needs a Unix
  // socket, and the same /dev/shm as the server.
  bool shared_memory = false;
  // A call polls for its reply for this long before it sleeps. Waking a core can take longer than the server's work, so
  // a few hundred microseconds shorten calls where a core is to spare. Where none is, they lengthen them.
  // Default: only a direct call polls, briefly, around the time that the last reply took.
  std::optional<std::chrono::microseconds> spin{};
  // Sends only the anchors that can pass, and label maps as runs, where that is smaller. Answers are the same.
  bool shrink = true;
  // For a "host:port" address. A Unix socket never has TLS.
  std::optional<Tls> tls{};
  // Asked at each call, on the caller's thread, for its W3C traceparent, whose ids the server logs. It may return an
  // empty string. Requests on a Stream's gRPC stream carry none.
  std::function<std::string()> traceparent{};
  // On a Unix socket, operators are called without gRPC where the server offers that. Answers are the same.
  bool direct = true;
};

struct Preset {
  std::string op;
  std::map<std::string, std::string> parameters;  // As text: "true", "0.5", "YOLOV8" or "1,2,3".
};

struct ServerInfo {
  std::string version;
  std::string device;       // "cpu" or "cuda:N".
  std::string device_name;  // The GPU's model, or the number of CPU threads.
  std::vector<std::string> operators;
  std::map<std::string, int64_t> limits;    // By the server flag that sets each.
  std::map<std::string, int64_t> requests;  // How many "cpu" and "cuda" have each answered.
  int regions = 0;                          // Of shared memory.
  std::map<std::string, Preset> presets{};
};

// Connects on first use, and again whenever the connection is lost. Copies share the connection, and any number of
// threads may call at once. Every method throws Error.
//
// A forked child can call only if its parent had not yet called or made a shared buffer, through any Client.
class Client {
 public:
  // `address` is "host:port" or "unix:PATH". Calls take turns among the addresses that a host name resolves to.
  explicit Client(std::string_view address = wire::kDefaultAddress, const Options& options = {});

  // `timeout` overrides the client's.
  [[nodiscard]] Outputs Call(const Request& request, std::optional<std::chrono::milliseconds> timeout = {}) const;

  // Zeroed memory to write an input into, or to receive an output. Sharing it takes a call, so keep it for many.
  // Memory that cannot be shared works too, and travels in the messages: see Tensor::is_shared.
  [[nodiscard]] Buffer Allocate(DType dtype, const Shape& shape) const;
  // Likewise for memory from cudaMalloc on the server's GPU, which must be the calling thread's. `owner` is held for as
  // long as the memory is shared. Synchronise the stream that writes an input before each call.
  [[nodiscard]] Buffer ShareGpuMemory(DType dtype, const Shape& shape, void* address,
                                      std::shared_ptr<const void> owner = nullptr) const;

  [[nodiscard]] ServerInfo Info() const;
  // False while the server is starting or stopping.
  [[nodiscard]] bool Serving() const;

 private:
  friend class Stream;

  Options options_;
  std::shared_ptr<const Connection> connection_;
  // Each region holds a call open, and so must not use up the calls that a server allows the other connection.
  std::shared_ptr<const Connection> region_connection_;
  std::shared_ptr<DirectCalls> direct_calls_;  // Null if every call goes through gRPC.
};

// Calls operators over one long-lived gRPC stream, which is quicker than a call for each. For one thread at a time. It
// opens the stream again after a timeout or a restart of the server. Where a direct call can be made, it makes that.
class Stream {
 public:
  explicit Stream(Client client);
  Stream(Stream&& other) noexcept;
  ~Stream();

  [[nodiscard]] Outputs Call(const Request& request, std::optional<std::chrono::milliseconds> timeout = {});

 private:
  Client client_;
  std::shared_ptr<StreamingCall> call_;
};

}  // namespace aftermath::client
