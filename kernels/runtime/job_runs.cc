// Job's part in moving label maps as runs. It borrows device memory that is idle at the time: that of the outputs and
// the workspace before the run, and that of the inputs after it.

#include <algorithm>
#include <cstring>

#include "kernels/runtime/job.h"

namespace aftermath {
namespace {

// For less, the host expands or scans a map in the time that the launches would take.
constexpr size_t kLeastBytesForGpu = 512 << 10;

}  // namespace

std::span<LabelRun> Job::StagingForRuns(const Input& input, int64_t count) {
  if (plan_->target().device != Device::kCuda || input.bytes() < kLeastBytesForGpu) return {};
  const size_t room = std::min(input.bytes(), memory_needs_.device_bytes - layout_.outputs_start);
  if (count * sizeof(LabelRun) > room) return {};
  staged_runs_.at(input.index) = count;
  return {reinterpret_cast<LabelRun*>(Staging(input).data()), static_cast<size_t>(count)};
}

void Job::UploadRuns(const Input& input, const CudaStream& stream) const {
  const int64_t count = staged_runs_[input.index];
  auto* runs = reinterpret_cast<LabelRun*>(arena_.device + layout_.outputs_start);
  stream.Copy(runs, Staging(input).data(), count * sizeof(*runs));
  if constexpr (kCudaBuild) {
    EnqueueExpandRuns(runs, count, input.dtype, arena_.device + layout_.inputs[input.index], input.shape.elements(),
                      stream.context());
  }
}

bool Job::DownloadRuns(size_t output, const Result& map, const CudaStream& stream) {
  if (!prefers_runs_ || !map.label_map || map.dtype != DType::kInt32) return false;
  if (std::min(map.bytes(), layout_.constants) < kLeastBytesForGpu) return false;
  auto* search = reinterpret_cast<RunSearch*>(arena_.device);
  const auto capacity =
      static_cast<int64_t>(std::min(map.bytes(), layout_.constants - sizeof(RunSearch)) / sizeof(LabelRun));
  if constexpr (kCudaBuild) {
    EnqueueFindRuns(buffers_.output<int32_t>(outputs_[output].index), map.shape.elements(), search, capacity,
                    stream.context());
  }
  std::byte* host = arena_.host + layout_.outputs[output];
  int64_t count = 0;
  stream.Copy(host, &search->total, sizeof(count));
  stream.Wait();
  std::memcpy(&count, host, sizeof(count));
  if (count > capacity) return false;
  stream.Copy(host, search + 1, count * sizeof(LabelRun));
  found_runs_[output] = count;
  return true;
}

}  // namespace aftermath
