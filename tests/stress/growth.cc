// Inputs lie in shared memory and the server starts with no pools, so that the time is not the wire's, and every page
// that a request needs shows as growth.

#include <algorithm>
#include <functional>

#include "tests/stress/transports.h"
#include "tests/support/workloads.h"

namespace aftermath::test {
namespace {

constexpr int64_t kFactor = 10;
// The larger job no longer fits the caches that the smaller one does.
constexpr double kMostTimeFactor = 1.5 * kFactor;
constexpr int kAttempts = 5;

struct Job {
  std::string name;
  std::function<Request(Workloads& random, int64_t scale)> make;
};

struct Cost {
  Seconds time;
  int64_t bytes;
};

Cost Measure(const Settings& settings, const Request& request) {
  const WatchedServer server(settings,
                             {"--slots=1", "--slot-bytes=4MiB", "--large-lanes=1", "--large-staging-bytes=1MiB",
                              "--max-request-bytes=2GiB", "--max-message-bytes=512MiB", "--threads=1"});
  const client::Client client(server.address(), {.shared_memory = true});
  const MemoryWatch memory(server);
  client::Request shared = ForClient(request);
  for (const auto& [name, input] : request.inputs) {
    const auto& tensor = std::get<client::Tensor>(shared.values().at(name));
    const client::Buffer buffer = client.Allocate(tensor.dtype(), tensor.shape());
    std::ranges::copy(input.bytes, buffer.mutable_bytes().begin());
    shared.Set(name, buffer);
  }
  for (const auto& [name, output] : client.Call(shared))
    shared.SetOutput(name, client.Allocate(output.dtype(), output.shape()));
  Seconds quickest = Seconds::max();
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const Clock::time_point start = Clock::now();
    std::ignore = client.Call(shared);
    quickest = std::min<Seconds>(quickest, Clock::now() - start);
  }
  return {quickest, memory.growth()};
}

}  // namespace

void ProveGrowth(const Settings& settings, Verdict& verdict) {
  using Random = Workloads&;
  const std::vector<Job> jobs = {
      {"nms, images", [](Random random, int64_t scale) { return random.Nms(scale, 8400, 80, 20); }},
      {"nms, boxes", [](Random random, int64_t scale) { return random.Nms(1, 20'000 * scale, 1, 500 * scale); }},
      {"nms, classes", [](Random random, int64_t scale) { return random.Nms(1, 1000, 1203 * scale, 30 * scale); }},
      {"detect, images", [](Random random, int64_t scale) { return random.Detect(scale, 8400, 80, 20); }},
      {"detect, anchors", [](Random random, int64_t scale) { return random.Detect(1, 8400 * scale, 80, 20 * scale); }},
      {"panoptic_merge, images",
       [](Random random, int64_t scale) { return random.PanopticMerge({scale, 1025, 2049}, 60); }},
      {"panoptic_merge, pixels",
       [](Random random, int64_t scale) { return random.PanopticMerge({1, 1025 * scale, 2049}, 60); }},
      {"panoptic_deeplab, pixels",
       [](Random random, int64_t scale) { return random.PanopticDeeplab({1, 1025 * scale, 2049}, 60); }},
      {"roi_pool, RoIs",
       [](Random random, int64_t scale) { return random.Pooling("roi_pool", {1, 512, 38, 50}, 300 * scale, 7); }},
      {"roi_align, RoIs",
       [](Random random, int64_t scale) { return random.Pooling("roi_align", {1, 256, 200, 304}, 100 * scale, 14); }},
      {"mask_targets, RoIs",
       [](Random random, int64_t scale) { return random.MaskTargets({2, 20, 800, 1344}, 128 * scale, 28, true); }},
      {"rotated_ps_roi_align, RoIs",
       [](Random random, int64_t scale) { return random.Rotated({2, 490, 64, 64}, 1000 * scale, 7); }},
  };
  Say("The quickest of {} calls on one thread, and the growth of resident memory:", kAttempts);
  for (const Job& job : jobs) {
    Workloads random(1);
    const Cost usual = Measure(settings, job.make(random, 1));
    const Cost large = Measure(settings, job.make(random, kFactor));
    const double time_factor = large.time / usual.time;
    verdict.Check(time_factor <= kMostTimeFactor && large.bytes <= kFactor * usual.bytes,
                  "{:27} {:6.2f} to {:7.2f} ms ({:4.1f} times); {:5.1f} to {:5.1f} MiB ({:4.1f} times)", job.name,
                  Milliseconds(usual.time), Milliseconds(large.time), time_factor, Mebibytes(usual.bytes),
                  Mebibytes(large.bytes), Mebibytes(large.bytes) / Mebibytes(usual.bytes));
  }
}

}  // namespace aftermath::test
