#include "kernels/runtime/layout.h"

#include <algorithm>
#include <utility>

#include "kernels/core/fail.h"
#include "kernels/core/workspace.h"

namespace aftermath {
namespace {

void* ExternalPlace(std::span<void* const> external, size_t output) {
  return external.empty() ? nullptr : external[output];
}

}  // namespace

bool IsReadInPlace(const Input& input, Device device) {
  return input.data != nullptr && input.location == device &&
         reinterpret_cast<uintptr_t>(input.data) % Buffers::kAlignment == 0;
}

Layout::Layout(const Plan& plan, std::span<const Output> outputs, std::span<void* const> external) {
  Carver inside;
  Carver outside;
  const auto take = [&](size_t bytes, bool is_outside = false) {
    const size_t offset = inside.bytes();
    (is_outside ? outside : inside).Take<std::byte>(static_cast<int64_t>(bytes));
    return offset;
  };
  const Target& target = plan.target();
  input_offsets.reserve(plan.inputs().size());
  for (const Input& input : plan.inputs()) {
    input_offsets.push_back(take(input.bytes(), IsReadInPlace(input, target.device)));
  }
  constants = take(plan.constants().size());
  outputs_start = inside.bytes();
  output_offsets.reserve(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    output_offsets.push_back(take(outputs[i].bytes(), ExternalPlace(external, i) != nullptr));
  }
  workspace = take(plan.workspace_bytes());
  // Never empty, or a block could be null, and to a kernel a null output is one that was not asked for.
  end = std::max(inside.bytes(), Carver::kAlignment);

  if (const size_t total = inside.bytes() + outside.bytes(); std::cmp_greater(total, target.limits.request_bytes)) {
    throw PastLimit(Limit::kRequestBytes,
                    "the inputs, outputs and workspace need {} bytes, past the limit of {} for a request", total,
                    target.limits.request_bytes);
  }
}

Buffers Layout::Bind(const Plan& plan, std::span<const Output> outputs, std::span<void* const> external,
                     std::byte* base) const {
  Buffers buffers{{}, {}, base + constants, base + workspace};
  buffers.inputs.reserve(plan.inputs().size());
  for (const Input& input : plan.inputs()) {
    buffers.inputs.push_back(IsReadInPlace(input, plan.target().device) ? input.data
                                                                        : base + input_offsets[input.index]);
  }
  if (!outputs.empty()) buffers.outputs.resize(std::ranges::max(outputs, {}, &Output::index).index + 1);
  for (size_t i = 0; i < outputs.size(); ++i) {
    void* place = ExternalPlace(external, i);
    buffers.outputs[outputs[i].index] = place != nullptr ? place : base + output_offsets[i];
  }
  return buffers;
}

}  // namespace aftermath
