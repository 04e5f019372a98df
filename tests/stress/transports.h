// Each way of getting a request to a server and its outputs back.
#pragma once

#include <functional>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "client/request.h"
#include "tests/stress/watched_server.h"
#include "tests/support/tensor.h"

namespace aftermath::test {

// The server's answer that a request is wrong. Any other failure is another exception.
struct Refused : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Case {
  Request request;
  Tensors outputs;      // What the CPU back end gives in this process,
  std::string refusal;  // or why it gives nothing.
};

// Makes a call with one of the cases that it was connected for.
using Ask = std::function<Tensors(size_t index)>;

struct Transport {
  std::string_view name;
  // The cases must outlive what this returns.
  Ask (*connect)(const WatchedServer& server, const std::vector<Case>& cases);
  bool sends_runs = false;
};

const std::vector<Transport>& HostTransports();
// Only for a server on a GPU.
Transport GpuMemoryTransport();

client::DType ToClient(DType dtype);
client::Shape ToClient(const Shape& shape);
// Shares the request's memory, which must outlive it.
client::Request ForClient(const Request& request);

}  // namespace aftermath::test
