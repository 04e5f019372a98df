// The library when its surroundings fail: a fork, a dead connection, and memory that cannot be shared.
#include <dlfcn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <latch>
#include <optional>

#include "client/client.h"
#include "client/region.h"
#include "tests/client/expect_error.h"
#include "tests/client/scripted_server.h"
#include "tests/support/server_process.h"

namespace aftermath::client {
namespace {

using std::chrono::milliseconds;
using testing::ElementsAre;
using testing::HasSubstr;

// Class 1 is a thing, and any other class c gets the label 1000 c.
Request Merge(const Tensor& semantic) {
  return Request("panoptic_merge").Set("semantic", semantic).Set("instance", semantic).Set("thing_ids", {1});
}

template <class Caller>
int32_t LabelOf(Caller&& caller, const Tensor& semantic) {
  return caller.Call(Merge(semantic))["panoptic"].template As<int32_t>()[0];
}

Tensor Pixel(int32_t class_id) { return {{1, 1}, std::vector{class_id}}; }

// Whether `work` returns true in a forked child. One that hangs is killed.
template <class Work>
bool SucceedsInChild(const Work& work) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(30);
    std::_Exit(work() ? EXIT_SUCCESS : EXIT_FAILURE);
  }
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

template <class Action>
bool BlamesTheFork(const Action& action) try {
  action();
  return false;
} catch (const Error& error) {
  return error.status() == Status::kFailedPrecondition && testing::Value(error.what(), HasSubstr("fork"));
}

TEST(Fork, AChildOfACallerIsRefusedAndLeavesItsParentAlone) {
  const test::ServerProcess server;
  std::optional<Client> client(std::in_place, server.address(), Options{.shared_memory = true});
  std::optional<Stream> stream(*client);
  std::optional<Buffer> input = client->Allocate(DType::kInt32, {1, 1});
  input->Mutable<int32_t>()[0] = 2;
  ASSERT_EQ(LabelOf(*stream, *input), 2000);

  EXPECT_TRUE(SucceedsInChild([&] {
    const bool refused = BlamesTheFork([&] { return LabelOf(*client, *input); }) &&
                         BlamesTheFork([&] { return LabelOf(*stream, *input); }) &&
                         BlamesTheFork([&] { return client->Allocate(DType::kInt32, {1}); }) &&
                         BlamesTheFork([&] { return Client(server.address()).Info(); });
    stream.reset();
    input.reset();
    client.reset();
    return refused;
  }));

  EXPECT_EQ(client->Info().regions, 1);
  input->Mutable<int32_t>()[0] = 3;
  EXPECT_EQ(LabelOf(*stream, *input), 3000);
}

bool ChildrenGetTheirOwnAnswers() {
  const test::ServerProcess server;
  const Client client(server.address(), {.shared_memory = true});
  const auto gets_its_own = [&](int32_t class_id) {
    const Buffer input = client.Allocate(DType::kInt32, {1, 1});
    input.Mutable<int32_t>()[0] = class_id;
    return LabelOf(client, input) == 1000 * class_id;
  };
  return SucceedsInChild([&] { return gets_its_own(2); }) && SucceedsInChild([&] { return gets_its_own(3); }) &&
         gets_its_own(4);
}

TEST(ForkDeathTest, ChildrenThatForkBeforeTheFirstCallGetConnectionsOfTheirOwn) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // A new process, which has not called yet.
  EXPECT_EXIT(std::_Exit(ChildrenGetTheirOwnAnswers() ? 0 : 1), testing::ExitedWithCode(0), "");
}

TEST(Recovery, AConnectionThatSilentlyStopsIsReplacedWithin20Seconds) {
  const test::TemporaryFolder folder;
  test::ServerProcess stalled;
  const test::ServerProcess healthy;
  const auto point_at = [&](const test::ServerProcess& server) {
    std::filesystem::remove(folder / "link");
    std::filesystem::create_symlink(server.address().substr(std::string("unix:").size()), folder / "link");
  };
  point_at(stalled);
  const Client client("unix:" + folder / "link", {.timeout = std::chrono::seconds(1), .wait_for_server = true});
  ASSERT_EQ(client.Call(Merge(Pixel(2)), std::chrono::seconds(30))["panoptic"].As<int32_t>()[0], 2000);
  kill(stalled.process().pid(), SIGSTOP);
  point_at(healthy);

  int timeouts = 0;
  for (int32_t label = 0; label != 2000 && timeouts < 20;) {
    try {
      label = LabelOf(client, Pixel(2));
    } catch (const Error& error) {
      ASSERT_EQ(error.status(), Status::kDeadlineExceeded) << error.what();
      ++timeouts;
    }
  }
  EXPECT_LT(timeouts, 20);
}

TEST(Recovery, ACallThatTimedOutCannotWriteOverALaterAnswer) {
  test::ServerProcess server;
  const Client client(server.address(), {.shared_memory = true});
  const Buffer output = client.Allocate(DType::kInt32, {1, 1});
  const auto merge = [&](int32_t class_id, milliseconds timeout) {
    return client.Call(Merge(Pixel(class_id)).SetOutput("panoptic", output), timeout);
  };
  std::ignore = merge(2, std::chrono::seconds(30));
  const std::string name_in_late_request = output.region()->name();
  kill(server.process().pid(), SIGSTOP);
  waitpid(server.process().pid(), nullptr, WUNTRACED);
  ExpectError([&] { return merge(3, milliseconds(50)); }, Status::kDeadlineExceeded, HasSubstr("timeout"));
  kill(server.process().pid(), SIGCONT);

  std::ignore = merge(4, std::chrono::seconds(30));
  EXPECT_EQ(output.As<int32_t>()[0], 4000);
  EXPECT_TRUE(output.is_shared());
  EXPECT_NE(output.region()->name(), name_in_late_request);
  EXPECT_EQ(client.Info().regions, 1);
}

TEST(Recovery, BuffersWorkUpToTheLimitOnRegionsWhichTheNextNames) {
  const test::ServerProcess server(Device::kCpu, {"--max-regions=200"});
  const Client client(server.address(), {.shared_memory = true});
  std::vector<Buffer> buffers;
  while (buffers.size() < 200) buffers.push_back(client.Allocate(DType::kInt32, {1, 1}));
  ExpectError([&] { return client.Allocate(DType::kInt32, {1}); }, Status::kResourceExhausted,
              HasSubstr("--max-regions"));
  buffers.back().Mutable<int32_t>()[0] = 2;
  EXPECT_EQ(LabelOf(client, buffers.back()), 2000);
}

TEST(Recovery, AWrongParameterIsNamedEvenIfTheWholeHeadWouldNotFitAMessage) {
  const test::ServerProcess server(Device::kCpu, {"--max-message-bytes=1MiB"});
  Request request("detect");
  request.Set("head", Tensor({1, 84, 8400}, std::vector<float>(size_t{84} * 8400)));
  request.Set("layout", "yolov8").Set("num_classes", 80).Set("iou_threshold", 45);
  ExpectError([&] { return Client(server.address()).Call(request); }, Status::kInvalidArgument,
              HasSubstr("iou_threshold: got 45"));
}

// While it lives, writing to a file fails as it does when /dev/shm is full.
class NoRoomForFiles {
 public:
  NoRoomForFiles() {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit none{0, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &none);
  }
  NoRoomForFiles(const NoRoomForFiles&) = delete;
  NoRoomForFiles& operator=(const NoRoomForFiles&) = delete;
  ~NoRoomForFiles() {
    setrlimit(RLIMIT_FSIZE, &before_);
    std::signal(SIGXFSZ, handler_);
  }

 private:
  sighandler_t handler_ = std::signal(SIGXFSZ, SIG_IGN);
  rlimit before_{};
};

TEST(Recovery, BuffersTravelInMessagesWhenDevShmIsFull) {
  const test::ServerProcess server;
  const Client client(server.address(), {.shared_memory = true});
  std::optional<NoRoomForFiles> full(std::in_place);
  const Buffer input = client.Allocate(DType::kInt32, {1, 2});
  const Buffer output = client.Allocate(DType::kInt32, {1, 2});
  full.reset();
  EXPECT_FALSE(input.is_shared());
  input.Mutable<int32_t>()[1] = 2;
  const Tensor result = client.Call(Merge(input).SetOutput("panoptic", output))["panoptic"];
  EXPECT_EQ(result.bytes().data(), output.bytes().data());
  EXPECT_THAT(std::vector(output.As<int32_t>().begin(), output.As<int32_t>().end()), ElementsAre(0, 2000));
}

TEST(Recovery, ABufferOutlivesARestartOfTheServerWhenDevShmIsFull) {
  const test::TemporaryFolder folder;
  const std::vector<std::string> command = {"aftermath-server", "--device=cpu", "--listen",
                                            "unix:" + folder / "socket"};
  std::optional<test::Process> server(command);
  const Client client(command.back(), {.wait_for_server = true, .shared_memory = true});
  const Buffer input = client.Allocate(DType::kInt32, {1, 1});
  EXPECT_TRUE(input.is_shared());
  input.Mutable<int32_t>()[0] = 2;
  server.emplace(command);
  std::optional<NoRoomForFiles> full(std::in_place);
  const int32_t label = LabelOf(client, input);
  full.reset();
  EXPECT_EQ(label, 2000);
  EXPECT_FALSE(input.is_shared());
}

// Loads fake_cuda/driver.cc as the process's CUDA driver.
class FakeGpu : public testing::Test {
 protected:
  static constexpr int32_t kExportable = 1;

  void SetUp() override {
    if (Library(dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), dlclose)) GTEST_SKIP() << "the real driver is loaded";
    const auto path = std::filesystem::read_symlink("/proc/self/exe").replace_filename("aftermath-fake-cuda.so");
    driver_.reset(dlopen(path.c_str(), RTLD_NOW));
    ASSERT_TRUE(driver_) << dlerror();
  }

 private:
  using Library = std::unique_ptr<void, int (*)(void*)>;

  Library driver_{nullptr, dlclose};
};

TEST_F(FakeGpu, MemoryThatCannotBeExportedOrOpenedTravelsInMessages) {
  const test::ServerProcess server;
  const Client client(server.address(), {.shared_memory = true});
  for (const int32_t first : {0, kExportable}) {
    std::vector<int32_t> semantic = {first, 2};
    std::vector<int32_t> panoptic = {first, -1, -1};
    const Buffer input = client.ShareGpuMemory(DType::kInt32, {1, 2}, semantic.data());
    const Buffer output = client.ShareGpuMemory(DType::kInt32, {3}, panoptic.data());
    EXPECT_FALSE(input.is_shared());
    for (const int32_t class_id : {2, 3}) {
      semantic = {0, class_id};
      const Tensor result = client.Call(Merge(input).SetOutput("panoptic", output))["panoptic"];
      EXPECT_EQ(result.bytes().data(), output.bytes().data());
      EXPECT_THAT(panoptic, ElementsAre(0, 1000 * class_id, -1));
    }
  }
}

TEST_F(FakeGpu, MemoryIsFreedOnlyAfterTheServerHasClosedIt) {
  const test::TemporaryFolder folder;
  const auto memory = std::make_shared<int32_t>(kExportable);
  std::atomic<int64_t> owners_at_closing = 0;
  const test::ScriptedServer server("unix:" + folder / "socket", [&](const std::string&, std::string&) {
    owners_at_closing = memory.use_count();
    return grpc::Status::OK;
  });
  const Client client("unix:" + folder / "socket", {.shared_memory = true});
  std::optional<Buffer> buffer = client.ShareGpuMemory(DType::kInt32, {1}, memory.get(), memory);
  EXPECT_TRUE(buffer->is_shared());
  owners_at_closing = 0;
  buffer.reset();
  EXPECT_EQ(owners_at_closing, 2);
  EXPECT_EQ(memory.use_count(), 1);
}

TEST_F(FakeGpu, MemoryIsKeptIfTheServerDoesNotSayThatItHasClosedIt) {
  const test::TemporaryFolder folder;
  const auto memory = std::make_shared<int32_t>(kExportable);
  std::latch gave_up(1);
  std::atomic<int> calls = 0;
  const test::ScriptedServer server("unix:" + folder / "socket", [&](const std::string&, std::string&) {
    if (++calls > 1) gave_up.wait();
    return grpc::Status::OK;
  });
  const Client client("unix:" + folder / "socket", {.timeout = milliseconds(2000), .shared_memory = true});
  EXPECT_TRUE(client.ShareGpuMemory(DType::kInt32, {1}, memory.get(), memory).is_shared());
  EXPECT_EQ(memory.use_count(), 2);
  gave_up.count_down();
}

}  // namespace
}  // namespace aftermath::client
