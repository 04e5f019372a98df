// Shared regions: their use, and the ways in which they have hurt other servers.

#include <sys/stat.h>

#include <filesystem>
#include <fstream>
#include <future>
#include <thread>

#include "aftermath/v1/transport.pb.h"
#include "kernels/runtime/stream.h"
#include "server/pipeline/regions/file_region.h"
#include "tests/server/served_test.h"

#if AFTERMATH_CUDA
#include <cuda_runtime_api.h>
#endif

namespace aftermath::test {
namespace {

using testing::AllOf;
using testing::AnyOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;
namespace fs = std::filesystem;

constexpr int64_t kFileBytes = 16 << 20;

// Two maps of one row, at `offset` and 64 bytes further, with 3 as the only thing.
std::string MapsAt(const std::string& region, uint64_t offset, const std::string& more = "") {
  return fmt::format(
      "semantic {{ dtype: INT32 shape: [1,3] shared {{ region: '{0}' offset: {1} }} }} "
      "instance {{ dtype: INT32 shape: [1,3] shared {{ region: '{0}' offset: {2} }} }} thing_ids: 3 {3}",
      region, offset, offset + 64, more);
}

std::string OutputAt(const std::string& name, const std::string& place) {
  return fmt::format("shared_outputs {{ key: '{}' value {{ {} }} }} ", name, place);
}

class Regions : public DeviceTest {
 protected:
  void SetUp() override {
    DeviceTest::SetUp();
    if (IsSkipped()) return;
    std::ofstream(file_).close();
    fs::resize_file(file_, kFileBytes);
    Restart({});
  }

  void Restart(std::vector<std::string> flags) {
    flags.push_back("--shared-memory-folder=" + fs::path(file_).parent_path().string());
    server_.emplace(GetParam(), flags);
    caller_.emplace(server_->address());
  }

  [[nodiscard]] OpenCall Register(const std::string& request) const {
    OpenCall call = caller_->Send(FromText("RegisterRegion", request));
    EXPECT_THAT(call.Read().text(), HasSubstr("size:")) << request;
    return call;
  }

  [[nodiscard]] std::string Refused(const std::string& request) const {
    return caller_->Send(FromText("RegisterRegion", request), std::chrono::seconds(5)).Finish().text();
  }

  [[nodiscard]] std::string Merge(const std::string& request) const { return caller_->Ask("PanopticMerge", request); }

  // Whether the server comes to hold this many regions.
  [[nodiscard]] bool Holds(int regions) const {
    for (int attempt = 0; attempt < 1000; ++attempt) {
      const std::string info = caller_->Ask("Info", "");
      if (regions == 0 ? info.find("regions: ") == std::string::npos
                       : info.ends_with(fmt::format("regions: {}", regions)))
        return true;
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    return false;
  }

  void WriteMaps(int64_t offset) const {
    const std::array<int32_t, 19> maps = {3, 3, 5, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 8, 2, 0};
    std::fstream(file_).seekp(offset).write(reinterpret_cast<const char*>(maps.data()), sizeof(maps));
  }

  [[nodiscard]] std::vector<int32_t> ReadInts(int64_t offset, int count) const {
    std::vector<int32_t> values(count);
    std::ifstream(file_).seekg(offset).read(reinterpret_cast<char*>(values.data()), count * 4);
    return values;
  }

  TemporaryFolder folder_;
  std::string file_ = folder_ / "memory";
  std::optional<ServerProcess> server_;
  std::optional<Caller> caller_;
};

TEST_P(Regions, InputsAndOutputsLieAtTheRegionsOffsetPlusTheirOwn) {
  const OpenCall region = Register("name: 'r' file: '/memory' offset: 5000");
  // Aligned, and not.
  for (const int offset : {8, 1003}) {
    WriteMaps(5000 + offset);
    EXPECT_THAT(Merge(MapsAt("r", offset, "output_encoding: NUMBERS")), HasSubstr("ints: [3002, 3001, 5000]"));
    EXPECT_THAT(Merge(MapsAt(
                    "r", offset,
                    OutputAt("panoptic", fmt::format("region: 'r' offset: {}", offset + 200)) + "with_segments: true")),
                StartsWith(fmt::format(
                    R"(panoptic {{ dtype: INT32 shape: [1, 3] shared {{ region: "r" offset: {} }} }} segment_counts)",
                    offset + 200)));
    EXPECT_THAT(ReadInts(5000 + offset + 196, 5), ElementsAre(0, 3002, 3001, 5000, 0));
  }
}

TEST_P(Regions, ALargeOutputGoesToItsPlace) {
  const OpenCall region = Register("name: 'r' file: 'memory'");
  EXPECT_TRUE(caller_->Call(UniformMaps(2000, OutputAt("panoptic", "region: 'r'"))).status.ok());
  EXPECT_THAT(ReadInts(16'000'000 - 8, 3), ElementsAre(7001, 7001, 0));
}

TEST_P(Regions, AnOutputThatDoesNotFitGivesTheBytesNeededAndWritesNothing) {
  const OpenCall region = Register("name: 'r' file: 'memory' size: 100");
  EXPECT_THAT(caller_->Call(UniformMaps(6, OutputAt("panoptic", "region: 'r'"))).text(),
              HasSubstr("INVALID_ARGUMENT: panoptic: the output needs 144 bytes; got a place of 100"));
  const std::string scores = OutputAt("scores", "region: 'r'");
  EXPECT_THAT(caller_->Ask("Nms", kThreeBoxes + scores + OutputAt("boxes", "region: 'r' offset: 16 size: 31")),
              HasSubstr("boxes: the output needs 32 bytes; got a place of 31"));
  EXPECT_THAT(ReadInts(0, 40), testing::Each(0));
  EXPECT_THAT(caller_->Ask("Nms", kThreeBoxes + OutputAt("boxes", "region: 'r' size: 32")), HasSubstr(kTwoKept));
  EXPECT_THAT(caller_->Ask("Nms", kThreeBoxes + OutputAt("masks", "region: 'r'")), HasSubstr("no such output"));
}

TEST_P(Regions, LargeDenseOutputsGoToTheOutputSpaceAndSmallOnesComeInline) {
  const OpenCall region = Register("name: 'r' file: 'memory'");
  const std::string space = "output_space { region: 'r' offset: 512 } with_segments: true ";
  EXPECT_THAT(caller_->Call(UniformMaps(90, space)).text(), AllOf(HasSubstr("runs {"), Not(HasSubstr("shared"))));
  EXPECT_THAT(caller_->Call(UniformMaps(91, space)).text(),
              AllOf(StartsWith(R"(panoptic { dtype: INT32 shape: [91, 91] shared { region: "r" offset: 512 } })"),
                    HasSubstr("segment_counts { dtype: INT32 shape: [1] data:")));
  EXPECT_THAT(ReadInts(508, 2), ElementsAre(0, 7001));
  EXPECT_THAT(ReadInts(508 + 4 * 91 * 91, 2), ElementsAre(7001, 0));
  EXPECT_THAT(caller_->Call(UniformMaps(91, space + OutputAt("panoptic", "region: 'r' offset: 100000"))).text(),
              HasSubstr("offset: 100000"));
  EXPECT_THAT(caller_->Ask("Nms", std::string(kThreeBoxes) + "output_space {}"), HasSubstr(kTwoKept));
}

TEST_P(Regions, TooSmallAnOutputSpaceIsToldItsSizeAndIsNoFailure) {
  Restart({"--log-requests=failed"});
  const OpenCall region = Register("name: 'r' file: 'memory'");
  for (const char* space : {"output_space {}", "output_space { region: 'r' size: 39999 }"}) {
    Reply reply = caller_->Call(UniformMaps(100, space));
    EXPECT_THAT(reply.text(), AllOf(StartsWith("FAILED_PRECONDITION: output_space"), HasSubstr("need 40000")));
    EXPECT_EQ(reply.trailers["aftermath-output-bytes"], "40000");
  }
  v1::StreamRequest streamed;
  streamed.set_op("panoptic_merge");
  streamed.set_request(UniformMaps(100, "output_space {}").bytes);
  EXPECT_THAT(caller_->Call({FromText("Stream", "").method, streamed.SerializeAsString()}).text(),
              AllOf(StartsWith("code: 9"), HasSubstr("output_bytes: 40000")));
  EXPECT_THAT(ReadInts(0, 4), testing::Each(0));
  EXPECT_TRUE(caller_->Call(UniformMaps(100, "output_space { region: 'r' size: 40000 }")).status.ok());
  EXPECT_THAT(Caller(server_->tcp_address()).Call(UniformMaps(100, "output_space {}")).text(),
              StartsWith("PERMISSION_DENIED"));
  server_->process().WaitForErr("PERMISSION_DENIED");
  EXPECT_THAT(server_->process().err(), Not(HasSubstr("FAILED_PRECONDITION")));
}

TEST_P(Regions, NoOffsetOrSizeReachesOutside) {
  for (const char* extent : {"offset: 16777217", "size: 16777217", "offset: 1 size: 16777216", "offset: 16777216",
                             "offset: 18446744073709551615 size: 2", "offset: 2 size: 18446744073709551615"}) {
    EXPECT_THAT(Refused(std::string("file: 'memory' ") + extent), StartsWith("INVALID_ARGUMENT: file")) << extent;
  }
  const OpenCall region = Register("name: 'r' file: 'memory' size: 100");
  EXPECT_THAT(Merge(MapsAt("r", 24)), StartsWith("panoptic"));
  EXPECT_THAT(Merge(MapsAt("r", 25)), HasSubstr("instance: got 11 bytes of a region; expected 12"));
  EXPECT_THAT(Merge(MapsAt("r", UINT64_MAX - 63)), StartsWith("INVALID_ARGUMENT: semantic: got offset"));
  EXPECT_THAT(Merge(MapsAt("r", 0, OutputAt("panoptic", "region: 'r' offset: 96 size: 18446744073709551600"))),
              StartsWith("INVALID_ARGUMENT: panoptic: got offset"));
  EXPECT_THAT(Merge(MapsAt("other", 0)), HasSubstr("expected one that is registered"));
}

TEST_P(Regions, OnlyARegularFileDirectlyInTheFolderWillDo) {
  const TemporaryFolder elsewhere;
  std::ofstream(elsewhere / "private") << "private";
  fs::create_symlink(elsewhere / "private", folder_ / "link");
  fs::create_directory(folder_ / "folder");
  ASSERT_EQ(mkfifo((folder_ / "pipe").c_str(), 0600), 0);
  const std::string outside = fs::relative(elsewhere / "private", folder_ / "");
  for (const std::string& name : std::vector<std::string>{elsewhere / "private", outside, "link", "folder", "pipe",
                                                          "..", "", "absent", "memory\\0x"}) {
    EXPECT_THAT(Refused("file: '" + name + "'"), HasSubstr("expected a regular file directly inside")) << name;
  }
  EXPECT_THAT(Refused("name: 'r'"), HasSubstr("expected file or cuda_handle"));
  EXPECT_THAT(Refused("cuda_handle: 'short'"), StartsWith("INVALID_ARGUMENT: cuda_handle"));
  EXPECT_TRUE(Holds(0));
}

TEST_P(Regions, ACallerOverTcpMayNeitherRegisterNorUseOne) {
  const OpenCall region = Register("name: 'r' file: 'memory'");
  const Caller remote(server_->tcp_address());
  EXPECT_THAT(remote.Ask("RegisterRegion", "file: 'memory'"), StartsWith("PERMISSION_DENIED"));
  EXPECT_THAT(remote.Ask("PanopticMerge", MapsAt("r", 0)), StartsWith("PERMISSION_DENIED"));
  EXPECT_THAT(remote.Ask("Nms", kThreeBoxes + OutputAt("boxes", "region: 'r'")), StartsWith("PERMISSION_DENIED"));
}

TEST_P(Regions, NamesAreUniqueAndRegionsAreBounded) {
  Restart({"--max-regions=2", "--max-region-bytes=20MiB"});
  OpenCall first = Register("name: 'r' file: 'memory'");
  EXPECT_THAT(Refused("name: 'r' file: 'memory' size: 1"), HasSubstr("already registered"));
  EXPECT_THAT(Merge(MapsAt("r", 0)), StartsWith("panoptic"));
  EXPECT_THAT(Refused("file: 'memory'"), AllOf(StartsWith("RESOURCE_EXHAUSTED"), HasSubstr("--max-region-bytes")));
  const OpenCall second = Register("file: 'memory' size: 1");
  EXPECT_THAT(Refused("file: 'memory' size: 1"), HasSubstr("--max-regions"));
  first.Cancel();
  ASSERT_TRUE(Holds(1));
  const OpenCall again = Register("name: 'r' file: 'memory'");
}

TEST_P(Regions, OneConnectionHoldsAsManyAsTheLimitAndGoesOnCalling) {
  std::vector<OpenCall> regions;
  regions.reserve(256);
  while (regions.size() < 256) regions.push_back(Register("file: 'memory' size: 1"));
  EXPECT_THAT(Refused("file: 'memory' size: 1"), AllOf(StartsWith("RESOURCE_EXHAUSTED"), HasSubstr("--max-regions")));
  EXPECT_THAT(caller_->Ask("Nms", kThreeBoxes), HasSubstr(kTwoKept));
}

TEST_P(Regions, UnregisteringReturnsOnlyOnceTheMemoryIsUnmapped) {
  Restart({"--max-iou-tests=1000000000000000", "--large-lanes=1"});
  const auto is_mapped = [this] {
    std::ifstream maps(fmt::format("/proc/{}/maps", server_->process().pid()));
    return std::string(std::istreambuf_iterator<char>(maps), {}).find(file_) != std::string::npos;
  };
  Message endless = EndlessSuppression();
  endless.bytes += FromText("Nms", OutputAt("counts", "region: 'r'")).bytes;
  const auto unregister_under_a_request = [&](const std::string& method) {
    OpenCall request = caller_->Send(endless);
    // The request holds the one lane, so a large probe times out once the request is running.
    while (caller_->Send(UniformMaps(2000), std::chrono::milliseconds(500)).Finish().status.ok()) {
    }
    auto reply = std::async(std::launch::async, [&] { return caller_->Ask(method, "name: 'r'"); });
    while (Merge(MapsAt("r", 0)).starts_with("panoptic")) std::this_thread::yield();
    EXPECT_EQ(reply.wait_for(std::chrono::milliseconds(100)), std::future_status::timeout) << method;
    EXPECT_TRUE(is_mapped()) << method;
    request.Cancel();
    EXPECT_EQ(reply.get(), "") << method;
    EXPECT_FALSE(is_mapped()) << method;
  };

  const OpenCall region = Register("name: 'r' file: 'memory'");
  unregister_under_a_request("UnregisterRegion");
  const std::string triton = "inference.GRPCInferenceService.SystemSharedMemory";
  EXPECT_EQ(caller_->Ask(triton + "Register", "name: 'r' key: 'memory'"), "");
  unregister_under_a_request(triton + "Unregister");
}

TEST_P(Regions, AnUnregisteredRegionsCallLeavesALaterOneOfItsNameAlone) {
  OpenCall first = Register("name: 'r' file: 'memory'");
  EXPECT_THAT(Caller(server_->tcp_address()).Ask("UnregisterRegion", "name: 'r'"), StartsWith("PERMISSION_DENIED"));
  for (const char* request : {"", "name: 'other'"}) EXPECT_EQ(caller_->Ask("UnregisterRegion", request), "");
  EXPECT_THAT(Merge(MapsAt("r", 0)), StartsWith("panoptic"));
  EXPECT_EQ(caller_->Ask("UnregisterRegion", "name: 'r'"), "");
  const OpenCall second = Register("name: 'r' file: 'memory'");
  first.Cancel();
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  EXPECT_THAT(Merge(MapsAt("r", 0)), StartsWith("panoptic"));
}

TEST_P(Regions, AKilledClientLeavesNothingBehind) {
  if (Process({"grpcurl", "-version"}).Wait() == Process::kNotFound) GTEST_SKIP() << "grpcurl is not installed";
  {
    const Process client({"grpcurl", "-plaintext", "-d", R"({"file": "memory"})",
                          "unix://" + server_->address().substr(5), "aftermath.v1.PostProcess/RegisterRegion"});
    ASSERT_TRUE(Holds(1));
  }
  EXPECT_TRUE(Holds(0));
  std::ifstream maps(fmt::format("/proc/{}/maps", server_->process().pid()));
  for (std::string line; std::getline(maps, line);) EXPECT_THAT(line, Not(HasSubstr(file_)));
}

// Maps of zeros that fill the file.
const char* const kWholeFile =
    "semantic { dtype: UINT16 shape: [2048,4096] shared { region: 'r' } } "
    "instance { dtype: UINT16 shape: [2048,4096] shared { region: 'r' } } thing_ids: 0 output_encoding: RUNS";

TEST_P(Regions, ARegionMayBeReleasedOrShrunkUnderARequest) {
  const auto answered = HasSubstr("runs { values: [1] lengths: [8388608] }");
  for (int round = 0; round < 12; ++round) {
    fs::resize_file(file_, kFileBytes);
    OpenCall region = Register("name: 'r' file: 'memory'");
    OpenCall request = caller_->Send(FromText("PanopticMerge", kWholeFile));
    std::this_thread::sleep_for(std::chrono::microseconds(300 * round));
    if (round % 2 == 0) {
      fs::resize_file(file_, 0);
      EXPECT_THAT(request.Finish().text(), AnyOf(answered, HasSubstr("file has shrunk")));
      EXPECT_THAT(Merge(kWholeFile), HasSubstr("INVALID_ARGUMENT: semantic: its region's file has shrunk"));
      region.Cancel();
    } else {
      region.Cancel();
      EXPECT_THAT(request.Finish().text(), AnyOf(answered, HasSubstr("expected one that is registered")));
    }
    ASSERT_TRUE(Holds(0));
  }
  EXPECT_EQ(server_->Stop(), 0);
}

TEST_P(Regions, IndicesThatChangeDuringRequestsHarmNothing) {
  const OpenCall region = Register("name: 'r' file: 'memory'");
  const std::jthread scribbler([this](const std::stop_token& stop) {
    std::fstream file(file_);
    for (int turn = 0; !stop.stop_requested(); ++turn) {
      const std::vector<int32_t> values(4096, turn % 2 == 0 ? 0 : std::array{INT32_MAX, -7, 0x4e000000}.at(turn % 3));
      file.seekp(0).write(reinterpret_cast<const char*>(values.data()), 4 * std::ssize(values)).flush();
    }
  });
  const std::pair<const char*, std::string> requests[] = {
      {"PanopticMerge",
       "semantic { dtype: INT32 shape: [64,64] @ } instance { dtype: INT32 shape: [64,64] @ } thing_ids: 0 "
       "with_segments: true"},
      {"Nms",
       "boxes { dtype: FP32 shape: [1024,4] @ } scores { dtype: FP32 shape: [1024] @ } labels { dtype: INT32 shape: "
       "[1024] @ } iou_threshold: 0.5 max_per_class: 5"},
      {"RoiAlign",
       "features { dtype: FP32 shape: [1,4,16,16] @ } rois { dtype: FP32 shape: [800,5] @ } pooled_height: 2 "
       "pooled_width: 2"},
  };
  for (auto [method, text] : requests) {
    for (size_t at = text.find('@'); at != std::string::npos; at = text.find('@'))
      text.replace(at, 1, "shared { region: 'r' }");
    const Message message = FromText(method, text);
    for (int call = 0; call < 100; ++call) {
      ASSERT_THAT(caller_->Call(message).status.error_code(),
                  AnyOf(grpc::OK, grpc::INVALID_ARGUMENT, grpc::RESOURCE_EXHAUSTED))
          << method;
    }
  }
  EXPECT_EQ(server_->Stop(), 0);
}

TEST_P(Regions, GpuMemoryServesForInputsAndOutputsOnEitherBackEnd) {
  if (GetParam() == Device::kCpu) {
    EXPECT_THAT(Refused("cuda_handle: '" + std::string(64, 'x') + "'"), HasSubstr("this server uses no GPU"));
    return;
  }
#if AFTERMATH_CUDA
  Restart({"--device=auto"});
  const Memory memory = Memory::OnGpu(2 << 20);
  cudaIpcMemHandle_t handle;
  ASSERT_EQ(cudaIpcGetMemHandle(&handle, memory.data()), cudaSuccess);
  std::string field = "cuda_handle: '";
  for (const unsigned char byte : handle.reserved) field += fmt::format("\\{:03o}", byte);
  field += "' ";
  EXPECT_THAT(Refused(field + "size: 2097153"), StartsWith("INVALID_ARGUMENT: cuda_handle: got offset"));
  OpenCall region = Register(field + "name: 'g' offset: 512");

  WriteMaps(0);
  const CudaStream stream;
  for (const int offset : {0, 1004, 0, 1004}) {
    stream.Copy(memory.data() + 512 + offset, ReadInts(0, 64).data(), 256);
    stream.Wait();
    EXPECT_THAT(Merge(MapsAt("g", offset, OutputAt("panoptic", fmt::format("region: 'g' offset: {}", offset + 200)))),
                HasSubstr("shared"));
    std::array<int32_t, 4> output{};
    stream.Copy(output.data(), memory.data() + 512 + offset + 200, sizeof(output));
    stream.Wait();
    EXPECT_THAT(output, ElementsAre(3002, 3001, 5000, 0));
  }
  EXPECT_THAT(caller_->Ask("Info", ""),
              AllOf(Not(HasSubstr(R"(key: "cpu" value: 0)")), Not(HasSubstr(R"(key: "cuda" value: 0)"))));
  region.Cancel();
  EXPECT_TRUE(Holds(0));
#endif
}

AFTERMATH_ON_EACH_DEVICE(Regions);

TEST(FileRegion, TouchingPagesThatWereCutOffIsSurvivedAndRemembered) {
  const TemporaryFolder folder;
  std::ofstream(folder / "memory") << std::string(1 << 16, 'x');
  const auto region = server::MapFile(folder / "", "memory", {}, kFileBytes, /*pin=*/false);
  volatile std::byte& last = region->bytes().back();
  EXPECT_EQ(std::byte{last}, std::byte{'x'});
  fs::resize_file(folder / "memory", 0);
  EXPECT_EQ(std::byte{last}, std::byte{0});
  last = std::byte{1};
  fs::resize_file(folder / "memory", 1 << 16);
  EXPECT_FALSE(region->IsIntact());
}

}  // namespace
}  // namespace aftermath::test
