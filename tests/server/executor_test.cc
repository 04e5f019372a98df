// The executor alone, without gRPC, running plans that do what each test says.

#include "server/pipeline/executor/executor.h"

#include <gmock/gmock.h>

#include <future>
#include <latch>
#include <random>
#include <thread>

#include "kernels/core/fail.h"
#include "server/base/status.h"

namespace aftermath::server {
namespace {

using testing::HasSubstr;

constexpr size_t kSmall = 1 << 10;
constexpr size_t kSlot = 1 << 20;
constexpr size_t kBudget = 16 << 20;
constexpr size_t kHalf = kBudget / 2;

using Script = std::function<void(std::span<std::byte> workspace, Report& report, const CpuContext& context)>;

class ScriptedPlan final : public Plan {
 public:
  ScriptedPlan(const Target& target, size_t bytes, Script script)
      : Plan(target), bytes_(bytes), script_(std::move(script)) {}

  [[nodiscard]] std::vector<Output> outputs() const override { return {}; }
  [[nodiscard]] size_t workspace_bytes() const override { return bytes_; }
  void RunOnCpu(const Buffers& buffers, const CpuContext& context) const override {
    if (script_) script_({buffers.workspace, bytes_}, *buffers.report, context);
  }
  void Enqueue(const Buffers& /*buffers*/, const CudaContext& /*context*/, int /*round*/) const override {}
  [[nodiscard]] Error Explain(const Fault& /*fault*/, const QuoteElement& /*quote*/) const override {
    return Invalid("a fault");
  }
  void Enlarge(const Report& report) override { bytes_ = report.requested_capacity(0); }

 private:
  size_t bytes_;
  Script script_;
};

class RecordedTask final : public Task {
 public:
  explicit RecordedTask(Clock::time_point deadline = Clock::time_point::max()) : Task(deadline) {}

  void Stage(const Input& /*input*/, std::span<std::byte> /*staging*/, const CpuContext& /*context*/) override {}
  void Collect(std::span<const Result> /*results*/) override {}
  void Finish(std::exception_ptr failure) noexcept override {
    if (on_finish) on_finish();
    failure ? promise_.set_exception(failure) : promise_.set_value();
  }

  [[nodiscard]] bool finished() const { return future_.wait_for(Clock::duration(0)) == std::future_status::ready; }

  // Waits for "OK" or the error's message.
  [[nodiscard]] std::string outcome() const {
    try {
      future_.get();
      return "OK";
    } catch (const Error&) {
      return ToStatus(std::current_exception()).message;
    }
  }

  std::function<void()> on_finish;

 private:
  std::promise<void> promise_;
  std::shared_future<void> future_ = promise_.get_future();
};

using TaskPtr = std::shared_ptr<RecordedTask>;

class ExecutorTest : public testing::Test {
 protected:
  static constexpr int kSlots = 2;

  TaskPtr Submit(size_t bytes, Script script = {}, TaskPtr task = std::make_shared<RecordedTask>()) {
    executor_.Submit(task, Job(std::make_unique<ScriptedPlan>(executor_.target(), bytes, std::move(script))));
    return task;
  }

  // Starts a request, from a thread of its own, that runs until Release. It passes checkpoints only if asked to.
  TaskPtr Occupy(size_t bytes, bool with_checkpoints = false) {
    const auto task = std::make_shared<RecordedTask>();
    const int before = starts_;
    threads_.emplace_back([=, this] {
      const Script script = [=, this](std::span<std::byte>, Report&, const CpuContext& context) {
        ++starts_;
        starts_.notify_all();
        while (!released_) {
          if (with_checkpoints) context.Check();
          std::this_thread::sleep_for(std::chrono::milliseconds(1));
        }
      };
      Submit(bytes, script, task);
    });
    starts_.wait(before);
    return task;
  }

  void Release() { released_ = true; }
  void TearDown() override { Release(); }

  std::atomic<int> starts_ = 0;
  std::atomic<bool> released_ = false;
  std::atomic<int> losses_ = 0;
  Executor executor_{
      {Device::kCpu, {.request_bytes = kBudget}, 2},
      0,
      {.slots = kSlots, .slot_bytes = kSlot, .large_lanes = 2, .large_staging_bytes = 4 << 20, .max_queue = 2},
      [this](const Error&) { ++losses_; }};
  std::vector<std::jthread> threads_;
};

// Asks once for a workspace of `bytes`.
Script Outgrow(size_t bytes, std::latch* together = nullptr) {
  return [=](std::span<std::byte> workspace, Report& report, const CpuContext&) {
    if (workspace.size() >= bytes) return;
    if (together != nullptr) together->arrive_and_wait();
    report.RequestCapacity(0, static_cast<int64_t>(bytes));
  };
}

TEST_F(ExecutorTest, ASmallRequestRunsOnTheThreadThatSubmitsIt) {
  std::thread::id ran_on;
  const TaskPtr task = Submit(kSmall, [&](auto, auto&, auto&) { ran_on = std::this_thread::get_id(); });
  EXPECT_TRUE(task->finished());
  EXPECT_EQ(ran_on, std::this_thread::get_id());
}

TEST_F(ExecutorTest, AThreadThatFreesASlotDoesNotRunTheRequestThatWaitedForIt) {
  for (const size_t bytes : {kSmall, kBudget}) Occupy(bytes);
  std::thread::id ran_on;
  TaskPtr waiting;
  Submit(kSmall, [&](auto, auto&, auto&) {
    waiting = Submit(kSmall, [&](auto, auto&, auto&) { ran_on = std::this_thread::get_id(); });
  });
  EXPECT_EQ(waiting->outcome(), "OK");
  EXPECT_NE(ran_on, std::this_thread::get_id());
}

TEST_F(ExecutorTest, TheSlotIsFreeBeforeTheTaskHearsOfIt) {
  Occupy(kSmall);
  const auto task = std::make_shared<RecordedTask>();
  bool ran_meanwhile = false;
  task->on_finish = [&] { ran_meanwhile = Submit(kSmall)->finished(); };
  Submit(kSmall, {}, task);
  EXPECT_TRUE(ran_meanwhile);
}

TEST_F(ExecutorTest, EachQueueIsBoundedAndKeepsItsOrder) {
  for (const size_t bytes : {kSmall, kSmall, kBudget}) Occupy(bytes);
  std::vector<TaskPtr> waiting;
  std::vector<int> large_order;
  for (int i = 0; i < 2; ++i) {
    waiting.push_back(Submit(kSmall));
    waiting.push_back(Submit(i == 0 ? kBudget : 2 * kSlot, [&, i](auto, auto&, auto&) { large_order.push_back(i); }));
  }
  for (const TaskPtr& task : waiting) EXPECT_FALSE(task->finished());
  EXPECT_THAT(Submit(kSmall)->outcome(), HasSubstr("--max-queue"));
  EXPECT_THAT(Submit(kHalf)->outcome(), HasSubstr("--max-queue"));
  Release();
  for (const TaskPtr& task : waiting) EXPECT_EQ(task->outcome(), "OK");
  EXPECT_THAT(large_order, testing::ElementsAre(0, 1));
}

TEST_F(ExecutorTest, SmallRequestsNeverWaitForLargeOnes) {
  Occupy(kHalf);
  Occupy(kHalf);
  const std::array waiting = {Submit(kHalf), Submit(kHalf)};
  EXPECT_EQ(Submit(kSmall)->outcome(), "OK");
  Release();
  for (const TaskPtr& task : waiting) EXPECT_EQ(task->outcome(), "OK");
}

TEST_F(ExecutorTest, ASmallRequestTakesAnIdleLaneWhileOthersHoldEverySlotWithoutACheckpoint) {
  for (const size_t bytes : {kSmall, kSmall, kHalf}) Occupy(bytes);
  const std::array waiting = {Submit(kSmall), Submit(kSmall)};
  for (const TaskPtr& task : waiting) EXPECT_EQ(task->outcome(), "OK");
}

TEST_F(ExecutorTest, ASmallRequestThatNoLaneHasMemoryForTakesTheNextSlot) {
  const TaskPtr large = Occupy(kBudget);
  const std::array slow = {Occupy(kSmall, true), Occupy(kSmall, true)};
  EXPECT_EQ(Submit(kSmall)->outcome(), "OK");
  EXPECT_FALSE(large->finished());
}

TEST_F(ExecutorTest, SlowRequestsCannotHoldEverySlot) {
  for (int lane = 0; lane < 2; ++lane) Occupy(kHalf);
  const std::array slow = {Occupy(kSmall, true), Occupy(kSmall, true)};
  EXPECT_EQ(Submit(kSmall)->outcome(), "OK");
  Release();
  for (const TaskPtr& task : slow) EXPECT_EQ(task->outcome(), "OK");
}

TEST_F(ExecutorTest, SlowRequestsCannotHoldEverySlotEvenIfTheLanesHaveNoRoom) {
  for (int lane = 0; lane < 2; ++lane) Occupy(kHalf);
  const std::array queued = {Submit(kHalf), Submit(kHalf)};
  const std::array slow = {Occupy(kSmall, true), Occupy(kSmall, true)};
  EXPECT_EQ(Submit(kSmall)->outcome(), "OK");
  Release();
  for (const TaskPtr& task : queued) EXPECT_EQ(task->outcome(), "OK");
  EXPECT_THAT((std::array{slow[0]->outcome(), slow[1]->outcome()}),
              testing::UnorderedElementsAre("OK", HasSubstr("--max-queue")));
}

TEST_F(ExecutorTest, CancellingAWaitingRequestFreesItsPlaceAtOnce) {
  for (const size_t bytes : {kSmall, kSmall, kBudget}) Occupy(bytes);
  const std::array waiting = {Submit(kSmall), Submit(kSmall)};
  executor_.Cancel(*waiting[1]);
  EXPECT_THAT(waiting[1]->outcome(), HasSubstr("cancelled"));
  const TaskPtr next = Submit(kSmall);
  Release();
  EXPECT_EQ(next->outcome(), "OK");
}

TEST_F(ExecutorTest, CancellingStopsARunningRequest) {
  for (const size_t bytes : {kSmall, kHalf}) {
    const TaskPtr task = Occupy(bytes, true);
    executor_.Cancel(*task);
    EXPECT_THAT(task->outcome(), HasSubstr("cancelled"));
  }
}

TEST_F(ExecutorTest, ARequestThatNobodyWantsNeverStarts) {
  const Script fail = [](auto, auto&, auto&) { ADD_FAILURE(); };
  const auto cancelled = std::make_shared<RecordedTask>();
  executor_.Cancel(*cancelled);
  EXPECT_THAT(Submit(kSmall, fail, cancelled)->outcome(), HasSubstr("cancelled"));
  EXPECT_THAT(Submit(kHalf, fail, std::make_shared<RecordedTask>(Clock::now()))->outcome(), HasSubstr("deadline"));
}

TEST_F(ExecutorTest, ADeadlineStopsARunningRequest) {
  const Script endless = [](auto, auto&, const CpuContext& context) {
    context.ForEach(INT64_MAX / 2, [](int64_t, int) {});
  };
  const auto task = std::make_shared<RecordedTask>(Clock::now() + std::chrono::milliseconds(30));
  EXPECT_THAT(Submit(kSmall, endless, task)->outcome(), HasSubstr("deadline"));
}

TEST_F(ExecutorTest, ARequestMayGrowWithinItsSlotOutOfItOrPastTheLimit) {
  EXPECT_EQ(Submit(kSmall, Outgrow(kSlot))->outcome(), "OK");
  EXPECT_EQ(Submit(kSmall, Outgrow(kBudget))->outcome(), "OK");
  EXPECT_THAT(Submit(kSmall, Outgrow(kBudget + 1))->outcome(), HasSubstr("--max-request-bytes"));
}

TEST_F(ExecutorTest, TwoRequestsThatEachGrowToTheWholeBudgetTakeTurns) {
  std::latch together(2);
  const std::array tasks = {Submit(kHalf, Outgrow(kBudget, &together)), Submit(kHalf, Outgrow(kBudget, &together))};
  for (const TaskPtr& task : tasks) EXPECT_EQ(task->outcome(), "OK");
}

TEST_F(ExecutorTest, AFailureHarmsNoOtherRequest) {
  for (int i = 0; i <= kSlots; ++i) {
    for (const size_t bytes : {kSmall, kBudget}) {
      EXPECT_EQ(Submit(bytes, [](auto, Report& report, auto&) { report.Fail(0, 0); })->outcome(), "a fault");
      EXPECT_EQ(Submit(bytes)->outcome(), "OK");
    }
  }
}

TEST_F(ExecutorTest, ALostDeviceFailsEveryRequestAndIsReportedOnce) {
  const TaskPtr running = Occupy(kHalf, true);
  const TaskPtr waiting = Submit(kBudget);
  const TaskPtr culprit =
      Submit(kSmall, [](auto, auto&, auto&) { throw Error(ErrorCode::kDeviceFailure, "a bad access"); });
  for (const TaskPtr& task : {culprit, running, waiting, Submit(kSmall)}) {
    EXPECT_THAT(task->outcome(), HasSubstr("lost its GPU"));
  }
  EXPECT_EQ(losses_, 1);
}

TEST_F(ExecutorTest, NoTwoRequestsShareMemoryUnderARandomLoad) {
  std::atomic<int> answered = 0;
  const auto client = [&](unsigned seed) {
    std::mt19937 random(seed);
    const auto mark = static_cast<std::byte>(seed);
    const Script script = [&](std::span<std::byte> workspace, Report&, const CpuContext&) {
      for (size_t i = 0; i < workspace.size(); i += kSmall) workspace[i] = mark;
      std::this_thread::yield();
      for (size_t i = 0; i < workspace.size(); i += kSmall) ASSERT_EQ(workspace[i], mark);
    };
    for (int i = 0; i < 100; ++i) {
      const TaskPtr task = Submit(1 + random() % (random() % 2 == 0 ? kSlot : kHalf + kSlot), script);
      if (random() % 8 == 0) executor_.Cancel(*task);
      answered += task->outcome() == "OK";
    }
  };
  for (unsigned seed = 1; seed <= 4; ++seed) threads_.emplace_back(client, seed);
  threads_.clear();
  EXPECT_GT(answered, 0);
}

}  // namespace
}  // namespace aftermath::server
