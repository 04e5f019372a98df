#include "server/pipeline/router.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <utility>
#include <vector>

namespace aftermath::server {
namespace {

using std::chrono::microseconds;

std::array<Input, 1> InputOf(int64_t floats) { return {Input{{DType::kFp32, {floats}}, "head", 0}}; }

// How many of `requests` go to the GPU, when each back end takes the time given.
int OnGpu(Router& router, int requests, int gpu_us, int cpu_us, const char* op = "detect", int64_t floats = 700'000) {
  int count = 0;
  for (int i = 0; i < requests; ++i) {
    const Router::Choice choice = router.Choose(FindOperator(op), InputOf(floats), /*caller_is_local=*/false);
    count += choice.device == Device::kCuda;
    router.Record(choice, microseconds(choice.device == Device::kCuda ? gpu_us : cpu_us));
  }
  return count;
}

TEST(Router, GoesRoundABusyGpuAndComesBack) {
  Router router(Device::kCuda, true);
  EXPECT_GT(OnGpu(router, 1000, 100, 300), 990);
  EXPECT_LT(OnGpu(router, 1000, 2400, 300), 10);
  OnGpu(router, 520, 100, 300);
  EXPECT_GT(OnGpu(router, 1000, 100, 300), 990);
}

TEST(Router, SoonForgetsOneHiccup) {
  Router router(Device::kCuda, true);
  OnGpu(router, 1000, 100, 300);
  OnGpu(router, 1, 5000, 300);
  EXPECT_GT(OnGpu(router, 100, 100, 300), 85);
}

TEST(Router, LetsAnUnusedGpuWakeUp) {
  Router router(Device::kCuda, true);
  int on_gpu = 0;
  bool awake = false;
  for (int i = 0; i < 1000; ++i) {
    const Router::Choice choice = router.Choose(FindOperator("detect"), InputOf(700'000), false);
    const int gpu_us = std::exchange(awake, choice.device == Device::kCuda) ? 100 : 500;
    router.Record(choice, microseconds(awake ? gpu_us : 250));
    on_gpu += awake;
  }
  EXPECT_GT(on_gpu, 900);
}

// What a frame pays for each way, in microseconds. The server's clock sees only the first of the two turns.
struct Frame {
  int images;
  int kernels;
  int two_turns;
  int copy_and_core;
};

// Sorted. Times vary by a tenth, and a back end that was not used last takes half as long again.
std::vector<int> CostsToALocalCaller(const Frame& frame) {
  Router router(Device::kCuda, true);
  std::minstd_rand random(1);
  std::vector<int> costs;
  for (Device last = Device::kCpu; costs.size() < 1000;) {
    const Router::Choice choice = router.Choose(FindOperator("detect"), InputOf(frame.images * int64_t{705'600}), true);
    const int turn = choice.device == Device::kCuda ? frame.two_turns / 2 : 0;
    int seen = choice.device == Device::kCuda ? frame.kernels + turn : frame.copy_and_core;
    seen = seen * (95 + static_cast<int>(random() % 11)) / 100;
    if (std::exchange(last, choice.device) != choice.device) seen += seen / 2;
    router.Record(choice, microseconds(seen));
    costs.push_back(seen + turn);
  }
  std::ranges::sort(costs);
  return costs;
}

TEST(Router, CountsTheCallersWaitToGetTheGpuBack) {
  // An H200's frames of 1, 8 and 32 images; 4 images, by interpolation; and one image with no model running.
  for (const Frame& frame : {Frame{1, 25, 240, 172}, Frame{8, 34, 306, 1532}, Frame{32, 65, 316, 6297},
                             Frame{4, 32, 280, 750}, Frame{1, 30, 0, 172}}) {
    const int best = std::min(frame.kernels + frame.two_turns, frame.copy_and_core);
    EXPECT_LE(CostsToALocalCaller(frame)[950], best * 1.06) << frame.images;
  }
}

TEST(Router, ChargesARemoteCallerOnlyWhatTheServerSees) {
  Router router(Device::kCuda, true);
  EXPECT_GT(OnGpu(router, 1000, 145, 172), 980);
}

TEST(Router, ProbesABusyGpuTooSeldomToReachThe99thPercentile) {
  EXPECT_LT(CostsToALocalCaller({1, 30, 4800, 172})[990], 600);
}

TEST(Router, LearnsEachSizeApart) {
  Router router(Device::kCuda, true);
  EXPECT_LT(OnGpu(router, 100, 50, 5, "nms", 100), 5);
  EXPECT_GT(OnGpu(router, 100, 100, 300, "nms"), 95);
}

TEST(Router, KeepsToTheGpuWhenAskedToOrWhenTheAnswerOrTheCostCouldDiffer) {
  Router automatic(Device::kCuda, true);
  EXPECT_EQ(OnGpu(automatic, 100, 2400, 1, "roi_align"), 100);
  EXPECT_EQ(OnGpu(automatic, 100, 2400, 1, "detect", 22'000'000), 100);
  Router fixed(Device::kCuda, false);
  EXPECT_EQ(OnGpu(fixed, 100, 2400, 1), 100);
}

TEST(Router, GivesTheCpuTwiceTheGpusTime) {
  Router router(Device::kCuda, true);
  OnGpu(router, 1, 2400, 0);
  EXPECT_EQ(router.Choose(FindOperator("detect"), InputOf(700'000), false).cpu_timeout, microseconds(4800));
}

}  // namespace
}  // namespace aftermath::server
