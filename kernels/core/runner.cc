#include "kernels/core/runner.h"

#include "kernels/core/fail.h"
#include "kernels/core/registry.h"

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

Runner::Runner(const Target& target) : target_(target), workers_(target.threads) {
  if (target.device == Device::kCuda) stream_.emplace();
}

std::vector<Result> Runner::Run(std::string_view name, const Arguments& arguments, const Checkpoint& checkpoint) {
  Job job(FindOperator(name).MakePlan(arguments, target_));
  for (const Input& input : job.plan().inputs()) {
    if (input.data == nullptr && input.bytes() > 0) throw Invalid("{}: has no data", input.name);
  }
  do {
    job.Place({AtLeast(job.footprint().host_bytes, host_, Memory::Host),
               AtLeast(job.footprint().device_bytes, device_, Memory::OnGpu)});
  } while (!job.Run({stream_ ? &*stream_ : nullptr, &workers_}, checkpoint));
  return job.results();
}

}  // namespace aftermath
