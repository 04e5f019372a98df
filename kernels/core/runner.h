#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "kernels/core/job.h"

namespace aftermath {

// The simplest way to use the library: runs one request at a time, in memory of its own that grows as needed.
//
//   Runner runner({.device = Device::kCuda});
//   auto results = runner.Run("nms", Arguments().SetInput("boxes", boxes).SetInput("scores", scores)
//                                        .Set("iou_threshold", 0.5));
class Runner {
 public:
  // For Device::kCuda, uses the calling thread's GPU.
  explicit Runner(const Target& target);

  // Every input needs its data. The results are valid until the next call.
  std::vector<Result> Run(std::string_view name, const Arguments& arguments, const Checkpoint& checkpoint = {});

 private:
  Target target_;
  Workers workers_;
  std::optional<CudaStream> stream_;
  Memory host_;
  Memory device_;
};

}  // namespace aftermath
