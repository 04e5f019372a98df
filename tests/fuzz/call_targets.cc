// Any bytes as the message of any of the server's methods, without a socket. An input is a byte that picks the method,
// one that says into what slices gRPC has cut the message, and the message. The last target takes any bytes as all
// that a direct connection sends.

#if __has_include(<absl/log/globals.h>)
#include <absl/log/globals.h>
#endif

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <fstream>
#include <future>

#include "client/codec.h"
#include "proto/wire/schema.h"
#include "server/frontends/direct/connection.h"
#include "server/frontends/grpc/standard_services.h"
#include "server/server.h"
#include "tests/fuzz/choices.h"
#include "tests/fuzz/targets.h"
#include "tests/server/direct_caller.h"
#include "tests/stress/open_inference.h"
#include "tests/support/process.h"
#include "tests/support/workloads.h"

namespace aftermath::fuzz {
namespace {

using test::FromText;
using test::Message;

constexpr std::string_view kOpenProtocol = "/inference.";

// A transport without a socket, which keeps what a handler answers.
class RecordedCall final : public server::Call {
 public:
  RecordedCall(server::Pipeline& pipeline, std::string method) : Call(pipeline), method_(std::move(method)) {}
  ~RecordedCall() override { Close(); }

  void Send(const server::Routes& routes, const server::ReceivedMessage& message) {
    if (Open(routes) != nullptr) Deliver([&] { return message; });
  }

  [[nodiscard]] const std::string& method() const override { return method_; }
  [[nodiscard]] server::Clock::time_point deadline() const override { return server::Clock::time_point::max(); }
  [[nodiscard]] bool is_local() const override { return true; }
  [[nodiscard]] std::string_view traceparent() const override { return {}; }

  void Read() override {}
  void Reply(server::OutgoingMessage message) override { Write(std::move(message)); }
  void Finish(const server::Status& status) override {
    answer = {{static_cast<grpc::StatusCode>(status.code), status.message}, {}};
  }
  void Write(server::OutgoingMessage message) override {
    answer = {{}, {method_, {reinterpret_cast<const char*>(message.data.get()), message.size}}};
  }

  std::optional<test::Reply> answer;

 private:
  const std::string method_;
};

// Every request fits a slot, and so is answered on the thread that brings it.
server::Config SmallLimits(const test::TemporaryFolder& folder) {
  server::Config config;
  config.device = Device::kCpu;
  config.threads = 1;
  config.limits = kLimits;
  config.executor = {.slots = 2, .slot_bytes = kLimits.request_bytes, .large_lanes = 1, .large_staging_bytes = 1};
  config.max_message_bytes = 1 << 18;
  config.max_list_length = 100;
  config.shared_memory_folder = folder / "";
  config.presets = folder / "presets";
  std::ofstream(config.presets) << R"({"loose": {"nms": {"iou_threshold": 0.9}}})";
  server::Complete(config);
  return config;
}

class Services {
 public:
  Services() {
    server::direct::AddOpenDirect(routes_, tickets_);
    server::AddHealth(routes_);
    server::AddReflection(routes_);
    std::ofstream(folder_ / "file") << std::string(kRegionBytes, '\0');
  }

  static Services& Get() {
    static Services services;
    return services;
  }

  [[nodiscard]] std::vector<std::string> Methods(bool open_protocol) const {
    std::vector<std::string> methods;
    for (const auto& [method, route] : routes_) {
      if (method.starts_with(kOpenProtocol) == open_protocol) methods.push_back(method);
    }
    return methods;
  }

  [[nodiscard]] bool RunsOperators(const std::string& method) const { return routes_.at(method).needs_admission; }

  // Each call finds one region, "r", full of zeros.
  test::Reply Call(const std::string& method, std::string_view message, size_t slice_bytes) {
    server::RegionRegistry& regions = pipeline_.regions;
    regions.Unregister([](const server::RegionSpec& spec) { return spec.name != "r" || spec.source != "file"; });
    if (!regions.Find("r")) regions.Register({.name = "r", .source = "file", .range = {}});
    std::ranges::fill(regions.Find("r")->bytes(), std::byte{0});

    // Each slice has a block of its own, so that the address sanitizer sees a read past its end.
    std::vector<std::vector<char>> slices(1);
    for (size_t at = 0; at < message.size(); at += slice_bytes) {
      const std::string_view part = message.substr(at, slice_bytes);
      slices.emplace_back(part.begin(), part.end());
    }
    server::ReceivedMessage received;
    for (const std::vector<char>& slice : slices) received.chunks.push_back(std::as_bytes(std::span(slice)));
    const auto call = std::make_shared<RecordedCall>(pipeline_, method);
    call->Send(routes_, received);
    Require(call->answer.has_value(), "the call was not answered");
    return *call->answer;
  }

  // Sends the bytes on an admitted direct connection, and returns each reply's code.
  std::vector<grpc::StatusCode> SendDirectly(const std::string& bytes) {
    std::array<int, 2> ends{};
    Require(socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) == 0, "no socket is to be had");
    std::future<void> serving = std::async(std::launch::async, [&] {
      server::direct::Connection(direct_, wire::UnixSocket(wire::FileDescriptor(ends[0]))).Serve();
    });
    const test::DirectCaller caller{wire::FileDescriptor(ends[1])};
    tickets_.Withdraw(caller.ticket());
    caller.Send(bytes);
    caller.EndSending();
    std::vector<grpc::StatusCode> codes;
    for (test::Reply reply = caller.Read(); reply.status.error_code() != grpc::UNKNOWN; reply = caller.Read()) {
      codes.push_back(reply.status.error_code());
    }
    serving.get();
    return codes;
  }

  [[nodiscard]] int64_t held_bytes() const { return pipeline_.held_bytes.bytes() + direct_.arriving.bytes(); }

 private:
  static constexpr size_t kRegionBytes = 4096;

  const test::TemporaryFolder folder_;
  const server::Config config_ = SmallLimits(folder_);
  const server::Backend backend_ = server::OpenBackend(config_, {});
  server::Pipeline pipeline_{config_, backend_};
  server::Routes routes_ = server::ProtocolRoutes(pipeline_);
  server::direct::Tickets tickets_;
  server::direct::Service direct_{pipeline_, server::DirectRoutes(pipeline_), tickets_, config_.max_held_bytes};
};

// Protobuf writes the entries of a map in any order.
std::string Sorted(std::string bytes) {
  std::ranges::sort(bytes);
  return bytes;
}

bool Run(const std::vector<std::string>& methods, std::string_view input) {
  Services& services = Services::Get();
  Choices choices(input);
  const std::string& method = methods[choices.Below(methods.size())];
  const size_t slice_bytes = choices.Byte();
  const test::Reply whole = services.Call(method, choices.rest(), input.size());
  const grpc::StatusCode code = whole.status.error_code();
  Require(code != grpc::INTERNAL && code != grpc::UNKNOWN && code != grpc::UNAVAILABLE, whole.status.error_message());
  Require(services.held_bytes() == 0, "the call still holds bytes");
  if (slice_bytes > 0 && services.RunsOperators(method)) {
    const test::Reply sliced = services.Call(method, choices.rest(), slice_bytes);
    Require(sliced.status.error_message() == whole.status.error_message() &&
                (sliced.message.bytes == whole.message.bytes ||
                 Sorted(sliced.message.bytes) == Sorted(whole.message.bytes)),
            "the answer depends on how the message is sliced");
  }
  if (!whole.status.ok() || !services.RunsOperators(method)) return whole.status.ok();
  std::string name = method.substr(1);
  std::ranges::replace(name, '/', '.');
  const auto* type = google::protobuf::DescriptorPool::generated_pool()->FindMethodByName(name)->output_type();
  Require(client::NewMessage(*type)->ParseFromString(whole.message.bytes), "protobuf cannot read the reply");
  return true;
}

// Those before the first that is cut short, or has too long a method or traceparent.
size_t CountWholeRequests(std::string_view input) {
  size_t count = 0;
  for (wire::DirectRequestHeader header; input.size() >= sizeof(header); ++count) {
    std::memcpy(&header, input.data(), sizeof(header));
    const size_t bytes = sizeof(header) + header.method_bytes + header.traceparent_bytes + header.message_bytes;
    if (bytes > input.size() || std::max(header.method_bytes, header.traceparent_bytes) > wire::kMaxDirectTextBytes)
      break;
    input.remove_prefix(bytes);
  }
  return count;
}

bool RunDirectly(std::string_view input) {
  constexpr size_t kMaxBytes = 64 << 10;  // It fits the socket, so sending never waits for replies to be read.
  input = input.substr(0, kMaxBytes);
  const std::vector<grpc::StatusCode> codes = Services::Get().SendDirectly(std::string(input));
  Require(codes.size() == CountWholeRequests(input), "not every whole request got exactly one reply");
  for (const grpc::StatusCode code : codes)
    Require(code != grpc::INTERNAL && code != grpc::UNAVAILABLE, "a call failed");
  Require(Services::Get().held_bytes() == 0, "the connection still holds bytes");
  return !codes.empty() && codes.back() == grpc::OK;
}

std::vector<test::Request> TinyRequests() {
  test::Workloads random(1);
  return {random.Nms(1, 4, 2, 1),
          random.Detect(1, 4, 2, 1, DType::kFp16),
          random.PanopticMerge({1, 4, 4}, 2, DType::kUint8),
          random.PanopticDeeplab({1, 3, 3}, 1),
          random.Pooling("roi_pool", {1, 1, 3, 3}, 1, 2),
          random.Pooling("roi_align", {1, 1, 3, 3}, 1, 2),
          random.MaskTargets({1, 1, 3, 3}, 1, 2, false),
          random.Rotated({1, 1, 3, 3}, 1, 1)};
}

std::vector<Message> TypedSeeds() {
  const std::string map = "{ shape: [2,3] runs { values: [1,2] lengths: [4,2] } }";
  std::vector<Message> seeds = {
      FromText("Nms",
               "boxes { shape: [2,4] ints: [0,0,9,9, 1,1,9,9] } scores { dtype: BF16 shape: 2 floats: [1,0.5] } "
               "labels { dtype: UINT8 shape: 2 floats: [0,1] } class_thresholds: [0.1,0.2] preset: 'loose'"),
      FromText("PanopticMerge", "semantic " + map + " instance " + map + " thing_ids: [1,5] with_segments: true"),
      FromText("PanopticMerge",
               "semantic { dtype: INT32 shape: [2,3] shared { region: 'r' offset: 16 size: 24 } } instance " + map +
                   " thing_ids: 0 shared_outputs { key: 'panoptic' value { region: 'r' offset: 64 } }"),
      FromText("PanopticMerge", "semantic " + map + " instance " + map + " thing_ids: 1 output_space { region: 'r' }"),
      FromText("OpenDirect", "ticket: '0123456789abcdef'"),
      FromText("UnregisterRegion", "name: 'r'"),
      FromText("RegisterRegion", "name: 'other' file: 'file' offset: 8 size: 64"),
      FromText("grpc.health.v1.Health.Check", "service: 'aftermath.v1.PostProcess'"),
      FromText("grpc.reflection.v1.ServerReflection.ServerReflectionInfo",
               "file_containing_symbol: 'aftermath.v1.Tensor'")};
  Message streamed = FromText("Stream", "op: 'panoptic_merge'");
  streamed.bytes += std::string{'\x12', static_cast<char>(seeds[1].bytes.size())} + seeds[1].bytes;
  seeds.push_back(streamed);
  for (const test::Request& request : TinyRequests()) seeds.push_back(test::FromRequest(request));
  return seeds;
}

std::vector<std::string> DirectSeeds() {
  const std::string traceparent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";
  std::vector<std::string> seeds;
  for (const test::Request& request : TinyRequests()) {
    const Message message = test::FromRequest(request);
    seeds.push_back(test::DirectRequest(message));
    seeds.push_back(test::DirectRequest(message, std::chrono::minutes(1), traceparent) + seeds.back());
  }
  return seeds;
}

std::vector<Message> OpenProtocolSeeds() {
  const std::string service = "inference.GRPCInferenceService.";
  const auto place = [](int offset) {
    return "parameters { key: 'shared_memory_region' value { string_param: 'r' } } "
           "parameters { key: 'shared_memory_byte_size' value { int64_param: 24 } } "
           "parameters { key: 'shared_memory_offset' value { uint64_param: " +
           std::to_string(offset) + " } }";
  };
  std::vector<Message> seeds = {
      FromText(
          service + "ModelStreamInfer",
          "model_name: 'panoptic_merge' model_version: '1' id: 'a' "
          "parameters { key: 'thing_ids' value { int64_param: 0 } } "
          "parameters { key: 'with_segments' value { bool_param: true } } "
          "parameters { key: 'timeout' value { double_param: 1.5 } } "
          "inputs { name: 'semantic' datatype: 'INT32' shape: [2,3] " +
              place(8) +
              " } "
              "inputs { name: 'instance' datatype: 'INT64' shape: [2,3] contents { int64_contents: [1,1,2,2,3,3] } } "
              "outputs { name: 'segments' } outputs { name: 'panoptic' " +
              place(64) + " }"),
      FromText(service + "SystemSharedMemoryRegister", "name: 'other' key: '/file' offset: 8 byte_size: 64"),
      FromText(service + "SystemSharedMemoryUnregister", "name: 'r'"),
      FromText(service + "ModelConfig", "name: 'loose' version: '1'"),
      FromText(service + "ModelMetadata", "name: 'detect'"),
      FromText(service + "ModelStatistics", "name: 'nms'")};
  for (const test::Request& request : TinyRequests()) {
    for (const bool as_numbers : {false, true}) seeds.push_back(test::ToInference(request, as_numbers));
  }
  return seeds;
}

template <bool OpenProtocol>
const std::vector<std::string>& Methods() {
  static const std::vector<std::string> methods = Services::Get().Methods(OpenProtocol);
  return methods;
}

template <bool OpenProtocol>
FuzzTarget Target(const std::string& name, std::vector<Message> (*messages)()) {
  const auto seeds = [messages] {
    const std::vector<std::string>& methods = Methods<OpenProtocol>();
    std::vector<std::string> inputs;
    for (const Message& message : messages()) {
      const auto method = static_cast<char>(std::ranges::find(methods, message.method) - methods.begin());
      inputs.push_back(std::string{method, static_cast<char>(1 + inputs.size())} + message.bytes);
    }
    return inputs;
  };
  return {name, [](std::string_view input) { return Run(Methods<OpenProtocol>(), input); }, seeds};
}

}  // namespace

std::vector<FuzzTarget> CallTargets() {
#if __has_include(<absl/log/globals.h>)
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);  // Protobuf logs each string that is not UTF-8.
#endif
  return {Target<false>("typed_api", TypedSeeds),
          Target<true>("open_protocol", OpenProtocolSeeds),
          {"direct_connection", RunDirectly, DirectSeeds}};
}

}  // namespace aftermath::fuzz
