#include "server/pipeline/router.h"

#include <gtest/gtest.h>

#include <utility>

namespace aftermath::server {
namespace {

using std::chrono::microseconds;

std::array<Input, 1> InputOf(int64_t floats) { return {Input{{DType::kFp32, {floats}}, "head", 0}}; }

// How many of `requests` go to the GPU, when each back end takes the time given.
int OnGpu(Router& router, int requests, int gpu_us, int cpu_us, const char* op = "detect", int64_t floats = 700'000) {
  int count = 0;
  for (int i = 0; i < requests; ++i) {
    const Router::Choice choice = router.Choose(FindOperator(op), InputOf(floats));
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
    const Router::Choice choice = router.Choose(FindOperator("detect"), InputOf(700'000));
    const int gpu_us = std::exchange(awake, choice.device == Device::kCuda) ? 100 : 500;
    router.Record(choice, microseconds(awake ? gpu_us : 250));
    on_gpu += awake;
  }
  EXPECT_GT(on_gpu, 900);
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
  EXPECT_EQ(router.Choose(FindOperator("detect"), InputOf(700'000)).cpu_timeout, microseconds(4800));
}

}  // namespace
}  // namespace aftermath::server
