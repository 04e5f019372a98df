#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "kernels/core/arguments.h"
#include "kernels/core/cpu_context.h"
#include "kernels/core/error.h"
#include "kernels/core/result.h"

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
  ~Runner();

  // Every input needs its data. The results are valid until the next call.
  std::vector<Result> Run(std::string_view name, const Arguments& arguments, const Checkpoint& checkpoint = {});

 private:
  struct State;

  std::unique_ptr<State> state_;
};

// Spares scattered samples a seventh of their reads. It holds for all of the process's work on the calling thread's
// GPU, so it is left to a program that owns that.
void PreferSmallFetches();  // NOLINT(readability-redundant-declaration): the runtime's own header is not installed.

}  // namespace aftermath
