#include <atomic>
#include <functional>

#include "tests/stress/messages.h"
#include "tests/stress/small_calls.h"
#include "tests/stress/watched_server.h"
#include "tests/support/workloads.h"

namespace aftermath::test {
namespace {

constexpr auto kTarget = std::chrono::milliseconds(5);

// Each RoI covers the whole map, and so counts 256 * 130 * 130 samples, and on the CPU 3% more for its tables.
Message MostSamples() {
  constexpr int64_t kRois = 3850;
  Request request = Workloads(1).Pooling("roi_align", {1, 256, 128, 128}, 1, 2);
  std::vector<float> rois;
  for (int64_t roi = 0; roi < kRois; ++roi) rois.insert(rois.end(), {0, 0, 0, 128, 128});
  request.inputs["rois"] = Floats({kRois, 5}, rois);
  request.parameters.erase("sampling_ratio");
  return FromRequest(request);
}

// Neighbouring pixels vote far apart, so that no centre can be ruled out for them together.
Message MostCenterTests() {
  const Shape maps{1, 1024, 2048};
  Workloads random(1);
  return FromRequest({"panoptic_deeplab",
                      {{"semantic", {DType::kUint8, maps, std::vector<std::byte>(maps.elements())}},
                       {"centers", random.Noise(maps, 0, 1)},
                       {"offsets", random.Noise({1, 2, 1024, 2048}, -1000, 1000)}},
                      {{"thing_ids", std::vector<int64_t>{0}},
                       {"nms_kernel", int64_t{9}},
                       {"max_centers", int64_t{8192}},
                       {"label_divisor", int64_t{10000}}}});
}

struct Neighbour {
  std::string name;
  int callers;
  std::function<Message()> make;
};

void Measure(const WatchedServer& server, const Neighbour& neighbour, Seconds time, Verdict& verdict) {
  const Message heavy = neighbour.make();
  const Clock::time_point end = Clock::now() + std::chrono::duration_cast<Clock::duration>(time);
  std::atomic<int> answered = 0;
  std::atomic<int> refused = 0;
  std::vector<std::jthread> callers(neighbour.callers);
  for (std::jthread& thread : callers) {
    thread = std::jthread([&] {
      const Caller caller(server.address());
      while (Clock::now() < end && refused == 0) {
        const Reply reply =
            caller.Send(heavy, std::chrono::ceil<std::chrono::milliseconds>(end - Clock::now())).Finish();
        answered += reply.status.ok() ? 1 : 0;
        if (!reply.status.ok() && Clock::now() < end && refused++ == 0) Say("{}", reply.text());
      }
    });
  }
  SmallCalls small(server.address());
  std::this_thread::sleep_until(end);
  const SmallCalls::Summary summary = small.Stop();
  callers.clear();
  verdict.Check(summary.p99 < kTarget && summary.failures == 0 && refused == 0, "beside {:34} ({:4} done): {}",
                neighbour.name, answered.load(), summary.ToString());
}

}  // namespace

void ProveNeighbours(const Settings& settings, Verdict& verdict) {
  WatchedServer server(settings);
  Say("On {}. The target is a p99 under {} ms.", server.Device(), kTarget.count());
  const std::vector<Neighbour> neighbours = {
      {"nothing", 0, [] { return Message(); }},
      {"four callers' requests of 15 ms", 4, [&] { return Lasting(std::chrono::milliseconds(15), server.address()); }},
      {"2^32 IoU tests", 1, [] { return FromRequest(Workloads(1).Crowd(92'000, /*oriented=*/false)); }},
      {"2^34 samples", 1, MostSamples},
      {"2^34 pixels times centres", 1, MostCenterTests},
      {"1 GiB of decoded maps", 1, [] { return MergeOfRuns(9200, "RUNS"); }},
      {"a message of 256 MiB", 1, [] { return MessageOfSize(int64_t{256} << 20); }},
  };
  for (const Neighbour& neighbour : neighbours)
    Measure(server, neighbour, Seconds(settings.seconds.value_or(4)), verdict);
  server.Stop(verdict);
}

}  // namespace aftermath::test
