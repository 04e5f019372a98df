#include "tests/stress/transports.h"

#include <algorithm>
#include <cstring>
#include <memory>

#include "inference/inference.pb.h"
#include "kernels/runtime/stream.h"
#include "tests/stress/open_inference.h"

namespace aftermath::test {
namespace {

using Cases = std::vector<Case>;
using Send = std::function<client::Outputs(const client::Request&)>;
enum class Calls : uint8_t { kUnary, kStream, kDirect };

Tensor FromClient(const client::Tensor& tensor, std::span<const std::byte> bytes) {
  return {
      static_cast<DType>(static_cast<int>(tensor.dtype()) - 1), Shape(tensor.shape()), {bytes.begin(), bytes.end()}};
}

Send Sender(const client::Client& client, Calls calls) {
  const auto stream = calls == Calls::kStream ? std::make_shared<client::Stream>(client) : nullptr;
  return [client, stream](const client::Request& request) {
    try {
      return stream ? stream->Call(request) : client.Call(request);
    } catch (const client::Error& error) {
      if (error.status() == client::Status::kInvalidArgument) throw Refused(error.what());
      throw;
    }
  };
}

Ask Inline(const std::string& address, Calls calls, bool shrink, const Cases& cases) {
  std::vector<client::Request> requests;
  for (const Case& each : cases) requests.push_back(ForClient(each.request));
  return [requests, send = Sender(client::Client(address, {.shrink = shrink, .direct = calls == Calls::kDirect}),
                                  calls)](size_t index) {
    Tensors outputs;
    for (const auto& [name, tensor] : send(requests[index])) outputs[name] = FromClient(tensor, tensor.bytes());
    return outputs;
  };
}

// Every input and the largest output lie in regions, which all the cases use in turn.
class InRegions {
 public:
  InRegions(const WatchedServer& server, Calls calls, Device location, const Cases& cases)
      : cases_(cases),
        client_(server.address(), {.shared_memory = true, .direct = calls == Calls::kDirect}),
        send_(Sender(client_, calls)) {
    if (location == Device::kCuda) {
      OpenGpu(std::stoi(server.Info().device.substr(std::strlen("cuda:"))));
      stream_.emplace();
    }
    std::vector<size_t> sizes(1);
    for (const Case& each : cases) {
      sizes.resize(std::max(sizes.size(), 1 + each.request.inputs.size()));
      size_t place = 0;
      for (const auto& [name, tensor] : each.outputs) sizes[0] = std::max(sizes[0], tensor.bytes.size());
      for (const auto& [name, tensor] : each.request.inputs) {
        ++place;
        sizes[place] = std::max(sizes[place], tensor.bytes.size());
      }
    }
    for (const size_t size : sizes) buffers_.push_back(Allocate(size + kGuardBytes));
  }

  Tensors Ask(size_t index) {
    const Case& asked = cases_[index];
    client::Request request = ForClient(asked.request);
    size_t place = 0;
    for (const auto& [name, tensor] : asked.request.inputs) {
      const client::Buffer& buffer = buffers_[++place];
      Copy(buffer.mutable_bytes().data(), tensor.bytes);
      request.Set(name, client::Tensor(ToClient(tensor.dtype), ToClient(tensor.shape), buffer.region()));
    }
    const auto largest =
        std::ranges::max_element(asked.outputs, {}, [](auto& entry) { return entry.second.bytes.size(); });
    std::vector<std::byte> written;
    if (largest != asked.outputs.end()) {
      written.assign(largest->second.bytes.size() + kGuardBytes, kJunk);
      Copy(buffers_[0].mutable_bytes().data(), written);
      request.SetOutput(largest->first, buffers_[0]);
    }

    const client::Outputs replied = send_(request);
    Copy(written.data(), buffers_[0].bytes().first(written.size()));
    Tensors outputs;
    for (const auto& [name, tensor] : replied) {
      if (!tensor.region()) {
        outputs[name] = FromClient(tensor, tensor.bytes());
        continue;
      }
      const size_t bytes = written.size() - kGuardBytes;
      if (std::cmp_not_equal(std::ranges::count(std::span(written).last(kGuardBytes), kJunk), kGuardBytes)) {
        throw std::logic_error(name + ": the server wrote past the output's end");
      }
      outputs[name] = FromClient(tensor, std::span(written).first(bytes));
    }
    return outputs;
  }

 private:
  static constexpr size_t kGuardBytes = 256;
  static constexpr std::byte kJunk{0xa5};

  client::Buffer Allocate(size_t bytes) {
    const client::Shape shape = {static_cast<int64_t>(bytes)};
    if (!stream_) return client_.Allocate(client::DType::kUint8, shape);
    constexpr size_t kOwnPages = 2 << 20;  // Smaller blocks share a page, and so a handle.
    const auto memory = std::make_shared<Memory>(Memory::OnGpu(std::max(bytes, kOwnPages)));
    return client_.ShareGpuMemory(client::DType::kUint8, shape, memory->data(), memory);
  }

  void Copy(std::byte* to, std::span<const std::byte> from) const {
    if (!stream_ || from.empty()) {
      std::ranges::copy(from, to);
      return;
    }
    stream_->Copy(to, from.data(), from.size());
    stream_->Wait();
  }

  const Cases& cases_;
  const client::Client client_;
  const Send send_;
  std::optional<CudaStream> stream_;
  std::vector<client::Buffer> buffers_;  // The output's, then the inputs'.
};

template <Calls Kind, Device Location>
Ask ThroughRegions(const WatchedServer& server, const Cases& cases) {
  return [regions = std::make_shared<InRegions>(server, Kind, Location, cases)](size_t index) {
    return regions->Ask(index);
  };
}

std::vector<Message> InferenceMessages(const Cases& cases, bool as_numbers) {
  std::vector<Message> messages;
  for (const Case& each : cases) messages.push_back(ToInference(each.request, as_numbers));
  return messages;
}

template <class Response>
Response Parse(const Reply& reply) {
  if (reply.status.error_code() == grpc::INVALID_ARGUMENT) throw Refused(reply.status.error_message());
  if (!reply.status.ok()) throw std::runtime_error(reply.text());
  Response response;
  if (reply.message.bytes.empty() || !response.ParseFromString(reply.message.bytes)) {
    throw std::runtime_error("the reply is missing or malformed");
  }
  return response;
}

Ask InferenceCalls(const WatchedServer& server, const Cases& cases) {
  return [caller = Caller(server.tcp_address()), messages = InferenceMessages(cases, false)](size_t index) {
    return OutputsOf(Parse<inference::ModelInferResponse>(caller.Call(messages[index])));
  };
}

Ask InferenceStream(const WatchedServer& server, const Cases& cases) {
  const auto call = std::make_shared<OpenCall>(
      Caller(server.address()).Open("/inference.GRPCInferenceService/ModelStreamInfer", std::chrono::days(1)));
  return [call, messages = InferenceMessages(cases, true)](size_t index) {
    call->Send(messages[index].bytes, /*last=*/false);
    const auto response = Parse<inference::ModelStreamInferResponse>(call->Read());
    if (!response.error_message().empty()) throw Refused(response.error_message());
    return OutputsOf(response.infer_response());
  };
}

}  // namespace

const std::vector<Transport>& HostTransports() {
  using Server = const WatchedServer&;
  static const std::vector<Transport> transports = {
      {"Unix socket", [](Server to, const Cases& cases) { return Inline(to.address(), Calls::kUnary, false, cases); }},
      {"TCP, shrunk",
       [](Server to, const Cases& cases) { return Inline(to.tcp_address(), Calls::kUnary, true, cases); }, true},
      {"direct, shrunk",
       [](Server to, const Cases& cases) { return Inline(to.address(), Calls::kDirect, true, cases); }, true},
      {"TCP stream",
       [](Server to, const Cases& cases) { return Inline(to.tcp_address(), Calls::kStream, false, cases); }},
      {"shared memory, direct", ThroughRegions<Calls::kDirect, Device::kCpu>},
      {"shared memory, stream", ThroughRegions<Calls::kStream, Device::kCpu>},
      {"open protocol", InferenceCalls},
      {"open protocol, stream of numbers", InferenceStream},
  };
  return transports;
}

Transport GpuMemoryTransport() { return {"GPU memory", ThroughRegions<Calls::kDirect, Device::kCuda>}; }

// The client's types are the kernels' in the same order, from 1.
client::DType ToClient(DType dtype) { return static_cast<client::DType>(static_cast<int>(dtype) + 1); }
client::Shape ToClient(const Shape& shape) { return {shape.sizes().begin(), shape.sizes().end()}; }

client::Request ForClient(const Request& request) {
  client::Request converted(request.op);
  for (const auto& [name, tensor] : request.inputs) {
    const std::shared_ptr<const void> unowned(&tensor, [](const void* /*tensor*/) {});
    converted.Set(name, client::Tensor(ToClient(tensor.dtype), ToClient(tensor.shape), tensor.bytes, unowned));
  }
  for (const auto& parameter : request.parameters) {
    std::visit([&](const auto& value) { converted.Set(parameter.first, client::Value(value)); }, parameter.second);
  }
  return converted;
}

}  // namespace aftermath::test
