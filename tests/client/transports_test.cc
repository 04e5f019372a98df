// Every way of getting tensors to a real server gives what sending every byte gives.
#include <algorithm>
#include <cmath>
#include <filesystem>
#include <optional>
#include <random>
#include <thread>

#include "client/client.h"
#include "client/codec.h"
#include "client/region.h"
#include "client/shrink.h"
#include "kernels/runtime/stream.h"
#include "tests/client/expect_error.h"
#include "tests/support/device_test.h"
#include "tests/support/server_process.h"

namespace aftermath::client {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::string Spell(const Outputs& outputs) {
  std::string text;
  for (const auto& [name, tensor] : outputs) {
    text += name + ToString(tensor.shape()) + std::string(Name(tensor.dtype()));
    text.append(reinterpret_cast<const char*>(tensor.bytes().data()), tensor.bytes().size());
  }
  return text;
}

// The outputs' bytes, or the error.
template <class Caller>
std::string Outcome(Caller&& caller, const Request& request) try {
  return Spell(caller.Call(request));
} catch (const Error& error) {
  return std::string("refused: ") + error.what();
}

class Dice {
 public:
  explicit Dice(int seed) : engine_(seed) {}

  int Below(int limit) { return static_cast<int>(engine_() % limit); }
  bool OneIn(int chances) { return Below(chances) == 0; }
  template <class T>
  T Pick(std::initializer_list<T> choices) {
    return choices.begin()[Below(static_cast<int>(choices.size()))];
  }

 private:
  std::mt19937 engine_;
};

// Scores come from a few values, so that they tie with each other and with the thresholds.
Tensor RandomHead(Dice& dice, int anchors, int channels, int first_score) {
  const int images = 1 + dice.Below(3);
  const bool swapped = dice.OneIn(2);
  const int rarity = dice.Pick({5, 100, 100000});
  std::vector<float> values(static_cast<size_t>(images) * anchors * channels);
  for (size_t at = 0; at < values.size(); ++at) {
    const int channel = static_cast<int>(swapped ? at % channels : at / anchors % channels);
    const bool high = channel < first_score || dice.OneIn(rarity);
    values[at] = high ? dice.Pick({0.25F, 0.5F, 0.75F, 1.0F, -1.0F}) : dice.Pick({0.0F, 1e-6F, 0.125F, 0.0625F});
  }
  if (dice.OneIn(4))
    values[dice.Below(static_cast<int>(values.size()))] = dice.Pick({NAN, INFINITY, -INFINITY, -0.125F, -0.01F, 1.5F});
  const auto [dtype, kernel_dtype] =
      dice.Pick({std::pair(DType::kFp32, aftermath::DType::kFp32), std::pair(DType::kFp16, aftermath::DType::kFp16),
                 std::pair(DType::kBf16, aftermath::DType::kBf16)});
  Shape shape = swapped ? Shape{images, anchors, channels} : Shape{images, channels, anchors};
  if (images == 1 && dice.OneIn(2)) shape.erase(shape.begin());
  return {dtype, shape, test::Floats({std::ssize(values)}, values, kernel_dtype).bytes};
}

Request RandomDetection(int seed) {
  constexpr int kAnchors = 2100;  // YOLOX's for 320x320.
  Dice dice(seed);
  const std::string layout = dice.Pick({"yolov8", "yolov5", "YOLOX"});
  const int classes = 4 + dice.Below(5);
  const int keypoints = dice.Pick({0, 0, 2});
  const int first_class = layout == "yolov8" ? 4 : 5;
  Request request("detect");
  request.Set("head", RandomHead(dice, kAnchors, first_class + classes + 3 * keypoints, first_class));
  request.Set("layout", layout).Set("num_classes", classes + (dice.OneIn(20) ? 1 : 0)).Set("num_keypoints", keypoints);
  request.Set("input_height", dice.OneIn(10) ? 640 : 320).Set("input_width", 320);
  request.Set("multi_label", dice.OneIn(2)).Set("global_indices", dice.OneIn(10));
  if (dice.OneIn(3)) request.Set("top_k", 3);
  if (dice.OneIn(20)) request.Set("logits", true);
  if (dice.OneIn(2)) {
    request.Set("score_threshold", dice.Pick({0.125, 0.5, 0.2499999999, -0.5}));
  } else if (dice.OneIn(2)) {
    std::vector<double> thresholds(classes, 0.75);
    thresholds[dice.Below(classes)] = 0.2;
    request.Set("class_thresholds", thresholds);
  }
  return request;
}

Request RandomMerge(int seed) {
  Dice dice(seed);
  const auto map = [&]<class T>(T bad) {
    std::vector<T> labels(size_t{200} * 200);
    const int run = dice.Pick({1, 300, 300});
    for (size_t at = 1; at < labels.size(); ++at) labels[at] = dice.OneIn(run) ? dice.Below(6) : labels[at - 1];
    if (dice.OneIn(5)) labels[777] = bad;
    return Tensor({200, 200}, labels);
  };
  return Request("panoptic_merge")
      .Set("semantic", dice.OneIn(2) ? map(uint8_t{255}) : map(int64_t{-1}))
      .Set("instance", dice.OneIn(2) ? map(uint16_t{65535}) : map(int32_t{-1}))
      .Set("thing_ids", {1, 2});
}

Request Merge(const Tensor& semantic) {
  return Request("panoptic_merge").Set("semantic", semantic).Set("instance", semantic).Set("thing_ids", {1});
}

class Transports : public test::DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (!IsSkipped()) server_.emplace(GetParam());
  }

  [[nodiscard]] Client Connect(const Options& options = {}) const { return Client(server_->address(), options); }

  std::optional<test::ServerProcess> server_;
};

TEST_P(Transports, FewerAnchorsGiveTheSameResultsAndErrors) {
  const Client plain = Connect({.shrink = false});
  const Client shrinking = Connect();
  int thinned = 0;
  int thinned_and_refused = 0;
  for (int seed = 0; seed < 300; ++seed) {
    const Request request = RandomDetection(seed);
    const std::string expected = Outcome(plain, request);
    ASSERT_TRUE(Outcome(shrinking, request) == expected) << "seed " << seed;
    if (WithFewerAnchors(request)) ++(expected.starts_with("refused") ? thinned_and_refused : thinned);
  }
  EXPECT_GT(thinned, 150);
  EXPECT_GT(thinned_and_refused, 3);
}

TEST_P(Transports, RunsAndStreamsGiveTheSameResultsAndErrors) {
  const Client plain = Connect({.shrink = false, .direct = false});
  const Client shrinking = Connect();
  Stream stream(Connect({.direct = false}));
  size_t fewest_bytes = SIZE_MAX;
  for (int seed = 0; seed < 40; ++seed) {
    const Request request = RandomMerge(seed);
    const std::string expected = Outcome(plain, request);
    ASSERT_TRUE(Outcome(shrinking, request) == expected) << "seed " << seed;
    ASSERT_TRUE(Outcome(stream, request) == expected) << "seed " << seed;
    size_t bytes = 0;
    for (const Piece& piece : Encode(FindMethod(request.name()), request, true)) bytes += piece.bytes().size();
    fewest_bytes = std::min(fewest_bytes, bytes);
  }
  EXPECT_LT(fewest_bytes, 1000);
}

TEST_P(Transports, MapsThatAreCodedInPartsGiveTheSameResults) {
  const Client plain = Connect({.shrink = false});
  const Client shrinking = Connect();
  for (const size_t run : {97, 300'000, 2'000'000}) {
    std::vector<int32_t> labels(size_t{1031} * 1031);
    for (size_t at = 0; at < labels.size(); ++at) labels[at] = static_cast<int32_t>(at / run % 5);
    const Request request = Merge(Tensor({1031, 1031}, labels));
    EXPECT_TRUE(std::ranges::equal(shrinking.Call(request)["panoptic"].As<int32_t>(),
                                   plain.Call(request)["panoptic"].As<int32_t>()))
        << "runs of " << run;
  }
}

TEST_P(Transports, BuffersWorkAlikeSharedOrNot) {
  for (const bool shared : {false, true}) {
    const Client client = Connect({.shared_memory = shared});
    const Buffer input = client.Allocate(DType::kUint8, {1, 3});
    const Buffer output = client.Allocate(DType::kInt32, {4});
    EXPECT_EQ(client.Info().regions, shared ? 2 : 0);
    EXPECT_EQ(input.is_shared(), shared);
    const Request request = Merge(input).SetOutput("panoptic", output);
    for (const uint8_t label : {2, 3}) {
      input.Mutable<uint8_t>()[1] = label;
      const Tensor result = client.Call(request)["panoptic"];
      EXPECT_EQ(result.bytes().data(), output.bytes().data());
      EXPECT_THAT(result.shape(), ElementsAre(1, 3));
      EXPECT_THAT(std::vector(output.As<int32_t>().begin(), output.As<int32_t>().end()),
                  ElementsAre(0, label * 1000, 0, 0));
    }
    ExpectError([&] { return client.Call(Merge(input).SetOutput("panoptic", client.Allocate(DType::kInt32, {2}))); },
                Status::kInvalidArgument, HasSubstr("12"));
  }
}

TEST_P(Transports, ARegionLeavesNothingBehind) {
  const Client client = Connect({.shared_memory = true});
  std::optional<Buffer> buffer = client.Allocate(DType::kFp32, {1000});
  EXPECT_FALSE(std::filesystem::exists("/dev/shm/" + buffer->region()->name()));
  buffer.reset();
  for (int wait = 0; wait < 500 && client.Info().regions > 0; ++wait)
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  EXPECT_EQ(client.Info().regions, 0);
}

TEST_P(Transports, GpuMemoryGoesInAndOutWhetherOrNotTheServerCanOpenIt) {
  if (GetParam() == Device::kCpu) {
    return ExpectError([&] { return Connect().ShareGpuMemory(DType::kInt32, {1}, nullptr); }, Status::kPermissionDenied,
                       HasSubstr("shared_memory"));
  }
  const test::ServerProcess without_gpu;
  for (const bool shared : {true, false}) {
    const Client client(shared ? server_->address() : without_gpu.address(), {.shared_memory = true});
    const Memory memory = Memory::OnGpu(4096);
    const CudaStream stream;
    std::vector<int32_t> labels = {0, 1, 2, shared ? 1 : 3};
    const Buffer input = client.ShareGpuMemory(DType::kInt32, {2, 2}, memory.data() + 256);
    const Buffer output = client.ShareGpuMemory(DType::kInt32, {2, 2}, memory.data() + 1024);
    EXPECT_EQ(input.is_shared(), shared);
    stream.Copy(input.mutable_bytes().data(), labels.data(), input.bytes().size());
    stream.Wait();
    const Tensor result = client.Call(Merge(input).SetOutput("panoptic", output))["panoptic"];
    stream.Copy(labels.data(), result.bytes().data(), result.bytes().size());
    stream.Wait();
    EXPECT_THAT(labels, ElementsAre(0, 1001, 2000, shared ? 1001 : 3000));
    ExpectError([&] { return result.As<int32_t>(); }, Status::kInvalidArgument, HasSubstr("on the GPU"));
  }
}

AFTERMATH_ON_EACH_DEVICE(Transports);

TEST(Transport, BuffersAndStreamsOutliveARestartOfTheServer) {
  const test::TemporaryFolder folder;
  const std::string address = "unix:" + folder / "socket";
  const std::vector<std::string> command = {"aftermath-server", "--device=cpu", "--listen", address};
  std::optional<test::Process> server(command);
  for (const bool direct : {false, true}) {
    const Client client(address, {.wait_for_server = true, .shared_memory = true, .direct = direct});
    Stream stream(client);
    const Buffer input = client.Allocate(DType::kUint8, {1, 1});
    for (const uint8_t label : {2, 3, 4}) {
      input.Mutable<uint8_t>()[0] = label;
      EXPECT_EQ(stream.Call(Merge(input))["panoptic"].As<int32_t>()[0], label * 1000);
      server.emplace(command);
      if (direct) server->WaitForErr("listening on");  // Or the client would find no direct socket.
    }
  }
}

TEST(Transport, SharedMemoryNeedsAUnixSocket) {
  ExpectError([] { Client("127.0.0.1:0", {.shared_memory = true}); }, Status::kPermissionDenied,
              HasSubstr("unix:PATH"));
}

}  // namespace
}  // namespace aftermath::client
