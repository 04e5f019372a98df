// Job's part in moving label maps as runs. It borrows device memory that is idle at the time: that of the outputs and
// the workspace before the run, and that of the inputs after it.

#include <algorithm>
#include <cstring>
#include <utility>

#include "kernels/primitives/runs.h"
#include "kernels/runtime/job.h"
#include "kernels/runtime/tuning.h"

namespace aftermath {

std::span<LabelRun> Job::StagingForRuns(const Input& input, int64_t count) {
  if (plan_->target().device != Device::kCuda || std::cmp_less(input.bytes(), tuning::least_bytes_for_gpu_runs()))
    return {};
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
    EnqueueExpandRuns(runs, count, input.dtype, arena_.device + layout_.input_offsets[input.index],
                      input.shape.elements(), stream.context());
  }
}

bool Job::DownloadRuns(size_t output, const Result& map, const CudaStream& stream) {
  if (!prefers_runs_ || !map.label_map || map.dtype != DType::kInt32) return false;
  if (layout_.constants <= sizeof(RunSearch) ||
      std::cmp_less(std::min(map.bytes(), layout_.constants), tuning::least_bytes_for_gpu_runs()))
    return false;
  auto* search = reinterpret_cast<RunSearch*>(arena_.device);
  auto capacity = static_cast<int64_t>(std::min(map.bytes(), layout_.constants - sizeof(RunSearch)) / sizeof(LabelRun));
  if constexpr (kCudaBuild) {
    capacity = EnqueueFindRuns(static_cast<const int32_t*>(buffers_.outputs[outputs_[output].index]),
                               map.shape.elements(), search, capacity, stream.context());
  }
  if (capacity < 0) return false;
  std::byte* host = arena_.host + layout_.output_offsets[output];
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
