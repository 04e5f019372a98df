#include "kernels/core/runner.h"

#include <optional>

#include "kernels/core/fail.h"
#include "kernels/runtime/engine.h"
#include "kernels/runtime/stream.h"

namespace aftermath {

struct Runner::State {
  explicit State(const Target& target) : engine({target.limits, target.threads, /*retained_bytes=*/SIZE_MAX}) {
    if (target.device == Device::kCuda) gpu = {CurrentGpu(), stream.emplace().context().stream};
  }

  std::optional<CudaStream> stream;
  std::optional<Engine::GpuStream> gpu;
  Engine engine;
  std::optional<Engine::Answer> answer;
};

Runner::Runner(const Target& target) : state_(std::make_unique<State>(target)) {}

Runner::~Runner() = default;

std::vector<Result> Runner::Run(std::string_view name, const Arguments& arguments, const Checkpoint& checkpoint) try {
  state_->answer.reset();
  const auto results =
      state_->answer.emplace(state_->engine.Run({FindOperator(name), arguments, state_->gpu, checkpoint, {}}))
          .results();
  return {results.begin(), results.end()};
} catch (const Error& error) {
  throw WithRemedy(error, "Limits::{}");
}

}  // namespace aftermath
