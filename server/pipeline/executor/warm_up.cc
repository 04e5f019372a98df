#include "server/pipeline/executor/warm_up.h"

#include <algorithm>

#include "kernels/core/registry.h"

namespace aftermath::server {

void WarmUp(Target target, const Processors& processors, const Arena& arena, size_t arena_bytes) {
  target.limits = {};  // The samples must run even under limits that would refuse them.
  for (const Operator& op : Operators()) {
    Job job(op.MakePlan(op.sample(), target));
    while (std::max(job.memory_needs().host_bytes, job.memory_needs().device_bytes) <= arena_bytes) {
      job.Place(arena);
      for (const Input& input : job.plan().inputs()) {
        if (input.data == nullptr) std::ranges::fill(job.Staging(input), std::byte{0});
      }
      if (job.Run(processors, {})) break;
    }
  }
}

}  // namespace aftermath::server
