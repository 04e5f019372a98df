// Inputs and outputs lie in shared memory, so that the time is not the wire's. The server starts with no pools, so that
// every page that a request needs shows as growth. In a pool the smaller job's pages would be resident already, and go
// uncounted. So would its reply, in the part of the heap that the server touches at start.

#include <algorithm>
#include <functional>

#include "tests/stress/messages.h"
#include "tests/stress/transports.h"
#include "tests/support/outcome.h"
#include "tests/support/workloads.h"

namespace aftermath::test {
namespace {

constexpr int kFactor = 10;
// The larger job sorts more, and its scratch memory no longer fits the caches.
constexpr double kMostTimeFactor = 1.5 * kFactor;
constexpr int kAttempts = 3;
// Large blocks lie in huge pages, so their resident memory is rounded up to this, and that of small ones is not.
constexpr int64_t kHugePage = 2 << 20;

struct Job {
  std::string op;
  std::string grows;
  std::function<Request(Workloads& random, int64_t scale)> make;
};

std::vector<Job> Jobs() {
  using Random = Workloads&;
  constexpr Workloads::Size kHd{1080, 1920};
  const auto masks_with = [=](const Parameters& parameters) {
    return [=](Random random, int64_t scale) {
      return With(random.InstanceMasks({20 * scale, 256, 256}, kHd), parameters);
    };
  };
  const auto scattered = [](const std::string& op, const Parameters& parameters) {
    return [=](Random random, int64_t scale) { return With(random.Scattered(op, 100'000 * scale), parameters); };
  };
  return {
      {"nms", "images", [](Random random, int64_t scale) { return random.Nms(scale, 8400, 80, 20); }},
      {"nms", "boxes", [](Random random, int64_t scale) { return random.Nms(1, 20'000 * scale, 1, 500 * scale); }},
      {"nms", "classes", [](Random random, int64_t scale) { return random.Nms(1, 1000, 1203 * scale, 30 * scale); }},
      {"nms", "a whole scene", scattered("nms", {{"overlap", "IOS"}})},
      {"nms", "a scene, softly", scattered("nms", {{"soft_nms", "GAUSSIAN"}})},
      {"detect", "images", [](Random random, int64_t scale) { return random.Detect(scale, 8400, 80, 20); }},
      {"detect", "anchors",
       [](Random random, int64_t scale) { return random.Detect(1, 8400 * scale, 80, 20 * scale); }},
      {"detect", "raw anchors",
       [](Random random, int64_t scale) { return random.RawDetect(1, {640 * scale, 640}, 80); }},
      {"detect", "images with prototypes",
       [=](Random random, int64_t scale) { return random.DetectWithPrototypes({scale, 32, 160, 160}, 8400, 30, kHd); }},
      {"detect", "queries with masks",
       [=](Random random, int64_t scale) { return random.DetectWithMaskLogits({1, 100 * scale, 96, 96}, kHd); }},
      {"instance_masks", "masks", masks_with({{"min_stability", 0.5}})},
      {"instance_masks", "polygons", masks_with({{"mask_format", "POLYGONS"}, {"polygon_tolerance", 1.0}})},
      {"instance_masks", "dense masks", masks_with({{"mask_format", "DENSE"}})},
      {"merge_boxes", "boxes", scattered("merge_boxes", {})},
      {"merge_boxes", "fused boxes", scattered("merge_boxes", {{"method", "FUSION"}})},
      {"keypoints", "people", [](Random random, int64_t scale) { return random.Keypoints({32 * scale, 17, 64, 48}); }},
      {"semantic_map", "pixels",
       [](Random random, int64_t scale) { return random.SemanticMap({1, 19, 128, 256}, {1024 * scale, 2048}); }},
      {"semantic_map", "classes",
       [=](Random random, int64_t scale) { return random.SemanticMap({1, 150 * scale, 128, 128}, kHd); }},
      {"panoptic_queries", "queries",
       [=](Random random, int64_t scale) { return random.PanopticQueries({1, 100 * scale, 96, 96}, kHd); }},
      {"panoptic_queries", "images",
       [=](Random random, int64_t scale) { return random.PanopticQueries({scale, 100, 96, 96}, kHd); }},
      {"panoptic_merge", "images",
       [](Random random, int64_t scale) { return random.PanopticMerge({scale, 1025, 2049}, 60); }},
      {"panoptic_merge", "pixels",
       [](Random random, int64_t scale) { return random.PanopticMerge({1, 1025 * scale, 2049}, 60); }},
      {"panoptic_deeplab", "pixels",
       [](Random random, int64_t scale) { return random.PanopticDeeplab({1, 1025 * scale, 2049}, 60); }},
      {"roi_pool", "RoIs",
       [](Random random, int64_t scale) { return random.Pooling("roi_pool", {1, 512, 38, 50}, 300 * scale, 7); }},
      {"roi_align", "RoIs",
       [](Random random, int64_t scale) { return random.Pooling("roi_align", {1, 256, 200, 304}, 100 * scale, 14); }},
      {"mask_targets", "RoIs",
       [](Random random, int64_t scale) { return random.MaskTargets({2, 20, 800, 1344}, 128 * scale, 28, true); }},
      {"rotated_ps_roi_align", "RoIs",
       [](Random random, int64_t scale) { return random.Rotated({2, 490, 64, 64}, 1000 * scale, 7); }},
  };
}

// Otherwise the smaller job would find its inputs in the cache, and the larger one would not.
void EvictCaches() {
  static std::vector<std::byte> other(size_t{128} << 20);
  static const std::vector<std::byte> ones(size_t{1} << 12, std::byte{1});
  for (size_t i = 0; i < other.size(); i += ones.size()) std::ranges::copy(ones, &other[i]);
}

// One request, on a server of its own.
class Trial {
 public:
  Trial(const Settings& settings, const Request& request)
      : server_(settings, {"--slots=1", "--slot-bytes=1", "--large-lanes=1", "--large-staging-bytes=1",
                           "--max-request-bytes=2GiB", "--max-message-bytes=512MiB", "--threads=1"}),
        on_cpu_(server_.Info().device == "cpu"),
        client_(server_.address(), {.shared_memory = true}),
        request_(ForClient(request)) {
    const MemoryWatch memory(server_);
    for (const auto& [name, input] : request.inputs) {
      const auto& tensor = std::get<client::Tensor>(request_.values().at(name));
      const client::Buffer buffer = client_.Allocate(tensor.dtype(), tensor.shape());
      std::ranges::copy(input.bytes, buffer.mutable_bytes().begin());
      request_.Set(name, buffer);
    }
    for (const auto& [name, output] : OutcomeOn(Device::kCpu, request).outputs) {
      request_.SetOutput(name, client_.Allocate(ToClient(output.dtype), ToClient(output.shape)));
    }
    std::ignore = client_.Call(request_);
    bytes_ = memory.growth();
  }

  [[nodiscard]] int64_t bytes() const { return bytes_; }

  // The mean of some calls. The CPU's time leaves out the turns of other programs, but cannot show a GPU's work.
  [[nodiscard]] Seconds Time(int calls) const {
    const auto now = [&] { return on_cpu_ ? server_.CpuTime() : ReadClock(CLOCK_MONOTONIC); };
    Seconds sum{};
    for (int call = 0; call < calls; ++call) {
      EvictCaches();
      const Seconds start = now();
      std::ignore = client_.Call(request_);
      sum += now() - start;
    }
    return sum / calls;
  }

 private:
  const WatchedServer server_;
  const bool on_cpu_;
  const client::Client client_;
  client::Request request_;
  int64_t bytes_ = 0;
};

}  // namespace

OperatorNames OperatorsThatGrow() {
  OperatorNames names;
  for (const Job& job : Jobs()) names.insert(job.op);
  return names;
}

void ProveGrowth(const Settings& settings, Verdict& verdict) {
  Say("The server's time for a call on one thread, the best of {} turns, and the growth of its resident memory:",
      kAttempts);
  for (const Job& job : Jobs()) {
    if (!settings.Selects(job.op)) continue;
    Workloads random(1);
    const Trial usual(settings, job.make(random, 1));
    const Trial large(settings, job.make(random, kFactor));
    // The two take turns of equal work. A single short call would find a quiet moment that no long one can.
    Seconds usual_time = Seconds::max();
    Seconds large_time = Seconds::max();
    for (int attempt = 0; attempt < kAttempts; ++attempt) {
      usual_time = std::min(usual_time, usual.Time(kFactor));
      large_time = std::min(large_time, large.Time(1));
    }
    verdict.Check(large_time / usual_time <= kMostTimeFactor && large.bytes() <= kFactor * usual.bytes() + kHugePage,
                  "{:34} {:6.2f} to {:7.2f} ms ({:4.1f} times); {:5.1f} to {:5.1f} MiB ({:4.1f} times)",
                  job.op + ", " + job.grows, Milliseconds(usual_time), Milliseconds(large_time),
                  large_time / usual_time, Mebibytes(usual.bytes()), Mebibytes(large.bytes()),
                  Mebibytes(large.bytes()) / Mebibytes(usual.bytes()));
  }
}

}  // namespace aftermath::test
