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

  template <class T>
  [[nodiscard]] T* output(int index) const {
    return static_cast<T*>(outputs[index]);
  }
};

// Quotes an element of an input for an error message: "scores[0,2,17]: got NaN".
using QuoteElement = std::function<std::string(const Input& input, int64_t position)>;

class Plan {
 public:
  explicit Plan(const Target& target) : target_(target) {}
  Plan(const Plan&) = delete;
  Plan& operator=(const Plan&) = delete;
  virtual ~Plan() = default;

  [[nodiscard]] const Target& target() const { return target_; }
  [[nodiscard]] std::span<const Input> inputs() const { return inputs_; }

  [[nodiscard]] virtual std::vector<Output> outputs() const = 0;
  [[nodiscard]] virtual size_t workspace_bytes() const = 0;
  // Tables made from the parameters, which appear as Buffers::constants. Costs a copy on the GPU.
  [[nodiscard]] virtual std::span<const std::byte> constants() const { return {}; }

  virtual void RunOnCpu(const Buffers& buffers, const CpuContext& context) const = 0;
  // Enqueues one round of bounded work. Allocates nothing and never waits.
  virtual void Enqueue(const Buffers& buffers, const CudaContext& context, int round) const = 0;

  [[nodiscard]] virtual Error Explain(const Fault& fault, const QuoteElement& quote) const = 0;
  // Grows the capacities to meet the report's demands. Plans start with room for ordinary data, not for the worst.
  virtual void Enlarge(const Report& /*report*/) {}

 private:
  friend struct Operator;

  Target target_;
  std::vector<Input> inputs_;
};

}  // namespace aftermath
