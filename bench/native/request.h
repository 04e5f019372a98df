#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "bench/native/stopwatch.h"
#include "kernels/core/registry.h"
#include "kernels/runtime/job.h"

namespace aftermath::bench {

// One request whose inputs lie in the memory of the device that runs it, to be run and timed repeatedly.
class Request {
 public:
  Request(std::string_view name, const Target& target);

  void Set(std::string_view name, Parameter value);
  // The CPU reads `tensor` in place; the GPU gets a copy.
  void SetInput(std::string_view name, TensorView tensor);

  // The results are valid until the next call of any method.
  const std::vector<Result>& Run();
  // Microseconds from planning to results.
  double TimeOnCpu();
  // Microseconds of all that the request enqueues: its constants, every round, and attempts that outgrew their plan.
  // The results stay on the GPU. Call Run first.
  double TimeOnGpu(const Stopwatch& stopwatch);

 private:
  [[nodiscard]] Job NewJob() const;
  void Place(Job& job);
  bool Attempt(Job& job);

  const Operator& operator_;
  Target target_;
  Arguments arguments_;
  Workers workers_;
  std::optional<CudaStream> stream_;
  std::vector<Memory> inputs_;
  Memory host_;
  Memory device_;
  Memory constants_;
  int enlargements_ = 0;
  std::vector<Result> results_;
};

}  // namespace aftermath::bench
