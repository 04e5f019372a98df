// Every variant that kernels/detection/tuning.h chooses between gives the same answer.
#include "kernels/core/tuning.h"
#include "tests/support/device_test.h"
#include "tests/support/workloads.h"

namespace aftermath::test {
namespace {

using DetectionVariants = DeviceTest;
AFTERMATH_ON_EACH_DEVICE(DetectionVariants);

std::vector<Request> Requests() {
  Workloads random(3);
  std::vector<Request> requests = {random.Nms(2, 300, 3, 8), random.Detect(2, 800, 20, 30, DType::kFp16)};
  for (const int64_t max_detections : {100, -1}) {
    Request& dense = requests.emplace_back(random.Nms(2, 3000, 2, 100));
    dense.parameters.erase("score_threshold");
    dense.parameters["max_detections"] = max_detections;
  }
  Request& masks = requests.emplace_back(random.Detect(1, 200, 5, 4));
  masks.parameters.insert_or_assign("num_classes", 2);
  masks.parameters.insert({{"input_height", 640}, {"input_width", 640}, {"score_threshold", 0.0}});
  masks.inputs["prototypes"] = random.Noise({1, 3, 40, 40}, -1, 1);
  masks.inputs["image_sizes"] = Integers({1, 2}, {90, 120});
  return requests;
}

TEST_P(DetectionVariants, NoThresholdChangesAnAnswer) {
  int tunables = 0;
  for (const Request& request : Requests()) {
    const Tensors expected = RunOn(Device::kCpu, request);
    for (const Tunable* tunable : Tunables()) {
      const bool of_cpu = tunable->name().starts_with("detection_cpu_");
      if (!tunable->name().starts_with("detection_") || of_cpu != (GetParam() == Device::kCpu)) continue;
      ++tunables;
      for (const int64_t value : {0, 1, 1 << 20}) {
        const TuningOverride forced(*tunable, value);
        EXPECT_TRUE(Run(request) == expected) << tunable->name() << " = " << value;
      }
    }
  }
  EXPECT_GT(tunables, 0);
}

}  // namespace
}  // namespace aftermath::test
