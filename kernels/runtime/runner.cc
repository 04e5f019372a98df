#include "kernels/core/runner.h"

#include <optional>

#include "kernels/core/fail.h"
#include "kernels/core/registry.h"
#include "kernels/runtime/job.h"

namespace aftermath {
namespace {

std::byte* AtLeast(size_t bytes, Memory& memory, Memory (*allocate)(size_t)) {
  if (memory.span().size() < bytes) {
    memory = {};
    memory = allocate(bytes);
  }
  return memory.data();
}

}  // namespace

struct Runner::Resources {
  explicit Resources(const Target& target) : workers(target.threads) {
    if (target.device == Device::kCuda) stream.emplace();
  }

  Workers workers;
  std::optional<CudaStream> stream;
  Memory host;
  Memory device;
};

Runner::Runner(const Target& target) : target_(target), resources_(std::make_unique<Resources>(target)) {}

Runner::~Runner() = default;

std::vector<Result> Runner::Run(std::string_view name, const Arguments& arguments, const Checkpoint& checkpoint) try {
  auto& [workers, stream, host, device] = *resources_;
  Job job(FindOperator(name).MakePlan(arguments, target_));
  for (const Input& input : job.plan().inputs()) {
    if (input.data == nullptr && input.bytes() > 0) throw Invalid("{}: has no data", input.name);
  }
  do {
    job.Place({AtLeast(job.memory_needs().host_bytes, host, Memory::Host),
               AtLeast(job.memory_needs().device_bytes, device, Memory::OnGpu)});
  } while (!job.Run({stream ? &*stream : nullptr, &workers}, checkpoint));
  return job.results();
} catch (const Error& error) {
  throw WithRemedy(error, "Limits::{}");
}

}  // namespace aftermath
