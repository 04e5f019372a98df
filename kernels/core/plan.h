// The interface of an operator: a plan checks a request's shapes and parameters and fixes its capacities; running it
// then needs no decision from the host.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kernels/core/arguments.h"
#include "kernels/core/cpu_context.h"
#include "kernels/core/cuda_context.h"
#include "kernels/core/element.h"
#include "kernels/core/error.h"
#include "kernels/core/report.h"

namespace aftermath {

// A request's memory on the device that runs it. Tensors start on 16-byte boundaries and have no padding after them.
// An input may be memory that its sender can still write, so an index is checked where it is used.
struct Buffers {
  static constexpr size_t kAlignment = 16;

  std::vector<const void*> inputs;
  std::vector<void*> outputs;  // By Output::index.
  const std::byte* constants = nullptr;
  std::byte* workspace = nullptr;  // Uninitialised; keeps its contents between rounds.
  Report* report = nullptr;

  [[nodiscard]] AnyArray operator[](const Input& input) const {
    return {input ? inputs[input.index] : nullptr, input.dtype};
  }

  // Null for an output that the plan left out.
  template <class T = void>
  [[nodiscard]] T* output(const OutputField& field) const {
    return std::cmp_less(field.index, outputs.size()) ? static_cast<T*>(outputs[field.index]) : nullptr;
  }
};

// Quotes an element of an input for an error message: "scores[0,2,17]: got NaN".
using QuoteElement = std::function<std::string(const Input& input, int64_t position)>;

// How to run a plan on the GPU without looking at its report in between.
struct SinglePass {
  int rounds = 1;                                   // Enough for ordinary data. More than it needs do no harm.
  size_t zeroed_bytes = CudaContext::kZeroedBytes;  // As much of CudaContext::zeroed as the kernels use.
  // For an operator whose rows have a fixed bound: the output that counts each image's rows of counter 0, and the
  // bound.
  const OutputField* counts = nullptr;
  int rows_per_image = 0;
};

class Plan {
 public:
  explicit Plan(const Target& target) : target_(target) {}
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  virtual ~Plan() = default;

  [[nodiscard]] const Target& target() const { return target_; }
  [[nodiscard]] std::span<const Input> inputs() const { return inputs_; }
  // For a caller that stages no input itself: throws if one that has elements has no data.
  void RequireData() const;

  [[nodiscard]] virtual std::vector<Output> outputs() const = 0;
  [[nodiscard]] virtual size_t workspace_bytes() const = 0;
  // Tables made from the parameters, which appear as Buffers::constants. Costs a copy on the GPU.
  [[nodiscard]] virtual std::span<const std::byte> constants() const { return {}; }

  virtual void RunOnCpu(const Buffers& buffers, const CpuContext& context) const = 0;
  // Enqueues one round of bounded work. Allocates nothing and never waits.
  virtual void Enqueue(const Buffers& buffers, const CudaContext& context, int round) const = 0;
  // Follows a round that ended in a fault. If that only says that the rest of the work is too long for one round, does
  // the rest with waits and checkpoints of its own, leaves the outcome in Buffers::report, and returns true.
  [[nodiscard]] virtual bool Resume(const Report& /*stopped*/, const Buffers& /*buffers*/,
                                    const CudaContext& /*context*/, const Checkpoint& /*checkpoint*/) const {
    return false;
  }

  [[nodiscard]] virtual Error Explain(const Fault& fault, const QuoteElement& quote) const = 0;
  // Grows the capacities to what the report requests. Plans start with room for ordinary data, not for the worst.
  virtual void Enlarge(const Report& /*report*/) {}
  // For a caller that cannot start over: grows the capacities as far as one pass can use. Throws if an output that
  // must have a fixed size has no bound.
  virtual SinglePass PrepareSinglePass() { return {}; }

 private:
  friend struct Operator;

  Target target_;
  std::vector<Input> inputs_;
};

}  // namespace aftermath
