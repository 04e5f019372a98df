#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <numeric>

#include "proto/wire/schema.h"
#include "tests/stress/heavy_requests.h"
#include "tests/stress/messages.h"
#include "tests/stress/watched_server.h"
#include "tests/support/workloads.h"

namespace aftermath::test {
namespace {

constexpr auto kTarget = std::chrono::milliseconds(50);
constexpr int64_t kMebibyte = 1 << 20;
// A quarter of what one request may use, and far less than any of these would need.
constexpr int64_t kCap = 256 * kMebibyte;
constexpr int kAttempts = 3;

struct Refusal {
  std::string name;
  std::string cause;  // What the error must mention.
  Message message;
  grpc::StatusCode code = grpc::RESOURCE_EXHAUSTED;
};

constexpr const char* kPixel = "features { shape: [1,1,1,1] floats: 1 } ";
constexpr const char* kRoi = "rois { shape: [1,5] floats: [0,0,0,1,1] } ";

Message Merge(const std::string& map, const std::string& more = "thing_ids: 7") {
  return FromText("PanopticMerge", fmt::format("semantic {0} instance {0} {1}", map, more));
}

Message OneMaskTarget(const std::string& masks, const std::string& parameters) {
  return FromText("MaskTargets",
                  fmt::format("rois {{ shape: [1,1,4] floats: [0,0,1,1] }} masks {0} matches {1} classes {1} {2}",
                              masks, Uniform({1, 1}, 0), parameters));
}

std::vector<Refusal> PastMemory() {
  const std::string bytes = "--max-request-bytes";
  const std::string one_pixel_mask = Uniform({1, 1, 1, 1}, 1, "UINT8");
  return {
      {"runs that stand for 16 TiB", bytes, MergeOfRuns(1 << 21, "RUNS")},
      {"runs just past the memory limit", bytes, MergeOfRuns(9500, "RUNS")},
      {"a shape whose product overflows", bytes,
       Merge("{ shape: [65536,2147483647,2147483647] runs { values: 7 lengths: 1 } }")},
      {"runs that fall short of 700 MB", "runs", Merge("{ shape: [7500,7500] runs { values: 7 lengths: 56249999 } }"),
       grpc::INVALID_ARGUMENT},
      {"a run of 2^62", "runs", Merge("{ shape: [2,2] runs { values: 7 lengths: 4611686018427387904 } }"),
       grpc::INVALID_ARGUMENT},
      {"masks of 4 GiB as one run", bytes,
       OneMaskTarget(Uniform({1, 16, 16384, 16384}, 1, "UINT8"), "num_classes: 1 mask_height: 1 mask_width: 1")},
      {"one RoI in 2^32 bins", bytes,
       FromText("RoiPool", fmt::format("{}{} pooled_height: 65536 pooled_width: 65536", kPixel, kRoi))},
      {"one mask for 2^31 - 1 classes", bytes,
       OneMaskTarget(one_pixel_mask, "num_classes: 2147483647 mask_height: 1 mask_width: 1")},
      {"2^32 bins over the open protocol", bytes, FromText("inference.GRPCInferenceService.ModelInfer", R"(
           model_name: "roi_pool"
           parameters { key: "pooled_height" value { int64_param: 65536 } }
           parameters { key: "pooled_width" value { int64_param: 65536 } }
           inputs { name: "features" datatype: "FP32" shape: [1,1,1,1] contents { fp32_contents: 1 } }
           inputs { name: "rois" datatype: "FP32" shape: [1,5] contents { fp32_contents: [0,0,0,1,1] } })")},
      {"grids of 2^42 anchors", "2^30 anchors",
       FromRequest(With(Workloads(1).RawDetect(1, {8, 8}, 1), {{"input_height", 1 << 24}, {"input_width", 1 << 24}}))},
      {"a reply of 324 MB from runs", "--max-message-bytes", MergeOfRuns(9000, "DATA")},
      {"a reply of 400 MB from one RoI", "--max-message-bytes",
       FromText("RoiAlign", fmt::format("{}{} pooled_height: 10000 pooled_width: 10000", kPixel, kRoi))},
  };
}

std::vector<Refusal> PastCounts() {
  const auto empty_batch = [](int64_t images) {
    return FromText("Nms",
                    fmt::format("boxes {{ shape: [{0},0,4] }} scores {{ shape: [{0},0] }} iou_threshold: 0.5", images));
  };
  Workloads random(1);
  Request long_list = random.PanopticMerge({1, 8, 8}, 1);
  long_list.parameters["thing_ids"] = std::vector<int64_t>((1 << 20) + 1);

  const Shape pixels{1, 513, 512};
  std::vector<int64_t> ids(pixels.elements());
  std::iota(ids.begin(), ids.end(), 0);
  const Request pairs{"panoptic_merge",
                      {{"semantic", Integers(pixels, std::vector<int64_t>(ids.size()), DType::kUint8)},
                       {"instance", Integers(pixels, ids)}},
                      {{"thing_ids", std::vector<int64_t>{0}}, {"label_divisor", int64_t{1'000'000}}}};
  return {{"65,537 empty images", "--max-images", empty_batch(65'537)},
          {"2^31 - 1 empty images", "--max-images", empty_batch(INT32_MAX)},
          {"a list of 2^20 + 1 values", "--max-list-length", FromRequest(long_list)},
          {"262,656 instances in an image", "262144", FromRequest(pairs), grpc::INVALID_ARGUMENT}};
}

std::vector<Refusal> PastWork() {
  Workloads random(1);
  const Shape maps{1, 384, 384};  // Every pixel is a centre.
  const Request centres{"panoptic_deeplab",
                        {{"semantic", Integers(maps, std::vector<int64_t>(maps.elements()), DType::kUint8)},
                         {"centers", random.Noise(maps, 0.5F, 1)},
                         {"offsets", random.Noise({1, 2, 384, 384}, -1, 1)}},
                        {{"thing_ids", std::vector<int64_t>{0}}, {"nms_kernel", int64_t{1}}}};
  const Request whole_maps =
      With(random.Pooling("roi_pool", {1, 1, 512, 512}, 1, 1), {}, {{"rois", Repeated(66'000, {0, 0, 0, 512, 512})}});

  return {
      {"93,000 boxes to compare in pairs", "--max-iou-tests", FromRequest(Concentric("nms", 93'000))},
      {"93,000 to suppress softly", "--max-iou-tests",
       FromRequest(Concentric("nms", 93'000, {{"soft_nms", "LINEAR"}}))},
      {"93,000 to merge", "--max-iou-tests", FromRequest(Concentric("merge_boxes", 93'000))},
      {"12,000 to fuse", "--max-iou-tests", FromRequest(Concentric("merge_boxes", 12'000, {{"method", "FUSION"}}))},
      {"seven million keypoints to blur", "--max-samples", FromRequest(MostBlurs(7'000'000))},
      {"147,456 pixels, each a centre", "--max-center-tests", FromRequest(centres)},
      {"66,000 RoIs over a whole map", "--max-samples", FromRequest(whole_maps)},
      {"2^40 samples in one bin", "--max-samples",
       FromText("RoiAlign",
                fmt::format("{}{} pooled_height: 1 pooled_width: 1 sampling_ratio: 1048576", kPixel, kRoi))},
      {"a quad a billion maps wide", "--max-samples",
       FromText("RotatedPsRoiAlign",
                "features { shape: [1,1,2,2] floats: [1,2,3,4] } grid_height: 1 grid_width: 1 "
                "rois { shape: [1,1,8] floats: [0,1e9, 1e9,0, 0,-1e9, -1e9,0] }")},
      {"a mask for an image of 2^40 pixels", "image_sizes",
       FromText("Detect",
                "head { shape: [1,6,1] floats: [1,1,2,2, 1, 1] } prototypes { shape: [1,1,1,1] floats: 1 } "
                "image_sizes { shape: [1,2] ints: [1048576,1048576] } layout: YOLOV8 num_classes: 1 "
                "input_height: 2 input_width: 2"),
       grpc::INVALID_ARGUMENT},
  };
}

// Small maps that stand for far more pixels.
std::vector<Refusal> PastEnlarging() {
  Workloads random(1);
  const auto of = [](const Request& request, const Parameters& parameters = {}) {
    return FromRequest(With(request, parameters));
  };
  constexpr Workloads::Size k8k{4320, 7680};
  constexpr Workloads::Size kHuge{1 << 15, 1 << 15};
  const Request sums =
      With(random.SemanticMap({1, 64, 64, 128}, {1, 1}), {},
           {{"class_logits", {DType::kFp16, {1, 64, 32'770}, std::vector<std::byte>(size_t{128} * 32'770)}}});
  return {
      {"a label map of 1 GiB", "--max-request-bytes", of(random.SemanticMap({1, 2, 2, 2}, kHuge))},
      {"a label map of 2^48 pixels", "pixels for an image", of(random.SemanticMap({1, 2, 2, 2}, {1 << 24, 1 << 24}))},
      {"600 classes at 8K", "--max-samples", of(random.SemanticMap({1, 600, 2, 2}, k8k))},
      {"32,769 classes of 64 queries", "--max-samples", of(sums)},
      {"a panoptic map of 4 GiB", "--max-request-bytes", of(random.PanopticQueries({1, 2, 2, 2}, kHuge))},
      {"600 queries at 8K", "--max-samples", of(random.PanopticQueries({1, 600, 2, 2}, k8k))},
      {"40 dense masks at 8K", "--max-request-bytes",
       of(random.InstanceMasks({40, 2, 2}, k8k), {{"mask_format", "DENSE"}})},
      {"40 masks of 2^24 columns", "--max-samples", of(random.InstanceMasks({40, 2, 2}, {1, 1 << 24}))},
      {"16,385 masks to suppress", "16384 masks",
       of(random.InstanceMasks({16'385, 2, 2}, k8k), {{"iou_threshold", 0.5}})},
      {"600 masks to rescore at 8K", "--max-samples", of(random.DetectWithMaskLogits({1, 2400, 2, 2}, k8k))},
  };
}

std::vector<Refusal> Refusals() {
  std::vector<Refusal> all;
  for (const auto group : {PastMemory, PastCounts, PastWork, PastEnlarging})
    std::ranges::move(group(), std::back_inserter(all));
  return all;
}

class Checker {
 public:
  Checker(const WatchedServer& server, Verdict& verdict)
      : server_(server), caller_(server.address()), verdict_(verdict) {
    std::ignore = caller_.Health();  // Connects.
  }

  void Check(const Refusal& refusal, int64_t cap = kCap) {
    // Sending a long message takes longer than the target, so then the time counts from its last byte.
    const bool is_long = refusal.message.bytes.size() > 16 * kMebibyte;
    server_.CapGrowth(cap);
    const MemoryWatch memory(server_);
    Seconds slowest{};
    const Seconds cpu_before = server_.CpuTime();
    Reply reply;
    for (int attempt = 0; attempt < kAttempts; ++attempt) {
      Clock::time_point start = Clock::now();
      OpenCall call = caller_.Send(refusal.message, std::chrono::seconds(10));
      if (is_long) start = Clock::now();
      reply = call.Finish();
      slowest = std::max<Seconds>(slowest, Clock::now() - start);
    }
    const bool right = reply.status.error_code() == refusal.code &&
                       reply.status.error_message().find(refusal.cause) != std::string::npos;
    verdict_.Check(right && slowest < kTarget, "{:36} {:10} bytes {:6.1f} ms ({:5.1f}) {:+7.1f} MiB  {:.200}",
                   refusal.name, refusal.message.bytes.size(), Milliseconds(slowest),
                   Milliseconds(server_.CpuTime() - cpu_before) / kAttempts, Mebibytes(memory.growth()),
                   right ? refusal.cause : reply.text());
  }

 private:
  const WatchedServer& server_;
  const Caller caller_;
  Verdict& verdict_;
};

void CheckRegions(const WatchedServer& server, const TemporaryFolder& folder, Checker& checker) {
  const auto limits = server.Info().limits;
  const auto region = [&](const std::string& name, int64_t bytes) {
    std::ofstream(folder / name).close();
    std::filesystem::resize_file(folder / name, bytes);
    return FromText("inference.GRPCInferenceService.SystemSharedMemoryRegister",
                    fmt::format("name: '{0}' key: '{0}' byte_size: {1}", name, bytes));
  };
  checker.Check(
      {"a region past the limit on bytes", "--max-region-bytes", region("sparse", limits.at("max-region-bytes") + 1)});
  const Caller caller(server.address());
  for (int64_t count = 0; count < limits.at("max-regions"); ++count) {
    std::ignore = caller.Call(region(std::to_string(count), 1));
  }
  checker.Check({"one region too many", "--max-regions", region("last", 1)});
}

}  // namespace

OperatorNames OperatorsPastLimits() {
  OperatorNames names;
  for (const Refusal& refusal : Refusals()) {
    const auto* method =
        wire::Service().FindMethodByName(std::filesystem::path(refusal.message.method).filename().string());
    if (method != nullptr) names.emplace(wire::OperatorName(*method));
  }
  return names;
}

void ProveLimits(const Settings& settings, Verdict& verdict) {
  const TemporaryFolder regions;
  WatchedServer server(settings, {"--shared-memory-folder=" + regions / ""});
  Say("On {}, which may allocate {} MiB more. The slowest of {} calls, the server's mean CPU time, and the growth "
      "of its resident memory:",
      server.Device(), kCap / kMebibyte, kAttempts);
  Checker checker(server, verdict);
  for (const Refusal& refusal : Refusals()) checker.Check(refusal);
  CheckRegions(server, regions, checker);

  // gRPC hands over only whole messages, and drops those past --max-held-bytes by itself.
  const auto limits = server.Info().limits;
  const int64_t held = limits.at("max-held-bytes");
  Say("With {} MiB more, since a message is received before it is measured:", (kCap + held) / kMebibyte);
  const auto zeros = [](int64_t bytes) { return Message{"/aftermath.v1.PostProcess/Nms", std::string(bytes, '\0')}; };
  checker.Check({"a message one byte too long", "--max-message-bytes", zeros(limits.at("max-message-bytes") + 1)},
                kCap + held);
  checker.Check({"a message of three times all room", "", zeros(std::min<int64_t>(3 * held, INT32_MAX))}, kCap + held);

  const Reply after = Caller(server.address()).Call(MergeOfRuns(100, "RUNS"));
  verdict.Check(after.status.ok(), "the server still answers");
  server.Stop(verdict);
}

}  // namespace aftermath::test
