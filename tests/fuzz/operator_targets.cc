// Each request runs twice on the CPU: as the library runs it, and with every buffer in a block of its own that is full
// of junk. The sanitizers then see an access just outside a buffer, and a read of unwritten memory changes the answer.

#include <algorithm>
#include <cstring>

#include "kernels/core/registry.h"
#include "kernels/core/runner.h"
#include "kernels/core/tuning.h"
#include "tests/fuzz/requests/requests.h"
#include "tests/fuzz/targets.h"

namespace aftermath::fuzz {
namespace {

constexpr Target kTarget{.limits = kLimits};

// Aligned as a Job's buffers are, and not a byte longer than asked.
class Block {
 public:
  explicit Block(size_t bytes) : data_(static_cast<std::byte*>(operator new(bytes, kAlignment))) {
    std::fill_n(data_.get(), bytes, std::byte{0xa5});
  }

  [[nodiscard]] std::byte* data() const { return data_.get(); }

 private:
  static constexpr std::align_val_t kAlignment{256};
  struct Free {
    void operator()(std::byte* data) const { operator delete(data, kAlignment); }
  };

  std::unique_ptr<std::byte, Free> data_;
};

// Nothing if the plan has to grow first.
std::optional<test::Tensors> RunInSeparateBlocks(Plan& plan) {
  Report report;
  const Block workspace(plan.workspace_bytes());
  Buffers buffers{{}, {}, plan.constants().data(), workspace.data(), &report};
  for (const Input& input : plan.inputs()) buffers.inputs.push_back(input.data);
  const std::vector<Output> outputs = plan.outputs();
  std::vector<Block> blocks;
  for (const Output& output : outputs) {
    buffers.outputs.resize(std::max<size_t>(buffers.outputs.size(), output.index + 1));
    buffers.outputs[output.index] = blocks.emplace_back(output.bytes()).data();
  }
  plan.RunOnCpu(buffers, CpuContext(nullptr, 1, {}));
  if (report.overflowed()) {
    plan.Enlarge(report);
    return std::nullopt;
  }
  Require(!report.failed(), "only the second run found a fault");
  test::Tensors tensors;
  for (size_t i = 0; i < outputs.size(); ++i) {
    TensorView view{outputs[i].dtype, outputs[i].capacity, blocks[i].data()};
    if (outputs[i].row_counter != Output::kFixedSize) view.shape[0] = report.rows(outputs[i].row_counter);
    tensors.emplace(outputs[i].name, test::CopyOf(view));
  }
  return tensors;
}

bool Run(const Operator& op, std::string_view input) {
  const std::optional<test::Request> request = RequestFrom(op.name, input);
  if (!request) return false;
  // The usual first guess at the room for polygons is past the low limit on memory.
  const TuningOverride few_runs("masks.runs_per_mask", 64);
  const Arguments arguments = request->arguments();
  Runner runner(kTarget);
  std::vector<Result> results;
  try {
    results = runner.Run(op.name, arguments);
  } catch (const Error& error) {
    Require(error.code() == ErrorCode::kInvalidArgument || error.code() == ErrorCode::kResourceExhausted, error.what());
    return false;
  }
  const std::unique_ptr<Plan> plan = op.MakePlan(arguments, kTarget);
  std::optional<test::Tensors> again;
  while (!again) again = RunInSeparateBlocks(*plan);
  for (const Result& result : results) {
    const std::string name(result.name);
    const test::Tensor& other = again->at(name);
    Require(result.shape == other.shape &&
                (other.bytes.empty() || std::memcmp(result.data, other.bytes.data(), other.bytes.size()) == 0),
            name + " differs between two runs");
  }
  return true;
}

std::vector<std::string> RandomSeeds() {
  std::vector<std::string> seeds(256);
  for (size_t seed = 0; seed < seeds.size(); ++seed) seeds[seed] = RandomInput(seed);
  return seeds;
}

}  // namespace

std::vector<FuzzTarget> OperatorTargets() {
  std::vector<FuzzTarget> targets;
  for (const Operator& op : Operators()) {
    targets.push_back({std::string(op.name), [&op](std::string_view input) { return Run(op, input); }, RandomSeeds});
  }
  return targets;
}

}  // namespace aftermath::fuzz
