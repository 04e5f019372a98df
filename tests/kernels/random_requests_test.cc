// Holds each device and variant to the CPU's answers and refusals, on random requests of every operator.
// AFTERMATH_TEST_SEEDS="1000 5000" tries those seeds instead, without the second.
#include <fmt/format.h>

#include <cstdlib>
#include <list>
#include <random>
#include <set>
#include <sstream>

#include "kernels/core/fail.h"
#include "kernels/core/registry.h"
#include "kernels/core/tuning.h"
#include "kernels/runtime/parameters.h"
#include "tests/fuzz/requests/requests.h"
#include "tests/support/device_test.h"
#include "tests/support/outcome.h"

namespace aftermath::test {
namespace {

using fuzz::kQuickLimits;

std::vector<std::string> OperatorNames() {
  std::vector<std::string> names;
  for (const Operator& op : Operators()) names.emplace_back(op.name);
  return names;
}

std::pair<uint32_t, uint32_t> Seeds() {
  std::pair<uint32_t, uint32_t> seeds{0, 200};
  if (const char* text = std::getenv("AFTERMATH_TEST_SEEDS")) std::istringstream(text) >> seeds.first >> seeds.second;
  return seeds;
}

// Odd seeds set some of the thresholds that choose between variants to an extreme.
class RandomVariants {
 public:
  explicit RandomVariants(uint32_t seed) {
    for (const Tunable* tunable : Tunables()) {
      // By name, so that a seed stays the same when thresholds are added.
      const auto choice = std::mt19937(seed + std::hash<std::string_view>()(tunable->name()))() % 12;
      if (seed % 2 == 0 || choice > 1) continue;
      overrides_.emplace_back(*tunable, choice << 20);
      text_ += fmt::format(" {}={}", tunable->name(), choice << 20);
    }
  }

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  std::list<TuningOverride> overrides_;
  std::string text_;
};

// Variants differ in their scratch memory, and those of the RoI operators in how they count samples.
bool DependsOnVariant(const Request& request, const Outcome& outcome) {
  if (!outcome.refusal) return false;
  const std::optional<Limit> limit = outcome.refusal->limit();
  return limit == Limit::kRequestBytes || (limit == Limit::kSamples && request.inputs.contains("rois"));
}

std::string Disagreement(const Request& request, const Outcome& got, const Outcome& wanted) {
  if (!got.refusal && !wanted.refusal) return DifferenceAcrossDevices(request, got.outputs, wanted.outputs);
  const auto text = [](const Outcome& outcome) -> std::string {
    return outcome.refusal ? outcome.refusal->what() : "an answer";
  };
  if (text(got) == text(wanted) || DependsOnVariant(request, got) || DependsOnVariant(request, wanted)) return "";
  return fmt::format("got: {}\nexpected: {}", text(got), text(wanted));
}

class RandomRequests : public testing::TestWithParam<std::string> {
 protected:
  static void ExpectTheCpusOutcomes(Device device) {
    const auto [first, end] = Seeds();
    int failures = 0;
    uint32_t answers = 0;
    for (uint32_t seed = first; seed < end && failures < 5; ++seed) {
      const Request request = fuzz::SeededRequest(GetParam(), seed);
      const Outcome wanted = OutcomeOn(Device::kCpu, request, kQuickLimits);
      answers += wanted.refusal ? 0 : 1;
      const RandomVariants variants(seed);
      const std::string disagreement = Disagreement(request, OutcomeOn(device, request, kQuickLimits), wanted);
      if (disagreement.empty()) continue;
      ++failures;
      ADD_FAILURE() << "seed " << seed << ": " << disagreement << "\n" << Describe(request) << "\n" << variants.text();
    }
    if (failures == 0) {
      EXPECT_GE(answers, (end - first) / 2) << "too few requests are valid";
    }
  }
};

INSTANTIATE_TEST_SUITE_P(, RandomRequests, testing::ValuesIn(OperatorNames()),
                         [](const auto& info) { return info.param; });

TEST_P(RandomRequests, CudaGivesTheCpusOutcomes) {
  if (!WhyNoGpu().empty()) GTEST_SKIP() << "needs a GPU: " << WhyNoGpu();
  ExpectTheCpusOutcomes(Device::kCuda);
}

TEST_P(RandomRequests, EveryVariantOnTheCpuGivesOneOutcome) { ExpectTheCpusOutcomes(Device::kCpu); }

std::string Usage(FieldRole role, std::string_view name, std::string_view choice = "") {
  return fmt::format("{} {} {}", role == FieldRole::kOutput ? "output" : "argument", name, choice);
}

// So that the fuzzers and the soak reach every option too.
TEST_P(RandomRequests, AnswersUseEveryFieldAndChoice) {
  std::set<std::string> unused;
  for (const Field* field : FindOperator(GetParam()).schema->fields()) {
    if (field->choices.empty()) unused.insert(Usage(RoleOf(*field), field->name));
    for (const std::string_view choice : field->choices) unused.insert(Usage(RoleOf(*field), field->name, choice));
  }
  for (uint32_t seed = 0; seed < 5000 && !unused.empty(); ++seed) {
    const Request request = fuzz::SeededRequest(GetParam(), seed);
    const Outcome outcome = OutcomeOn(Device::kCpu, request, kQuickLimits);
    if (outcome.refusal) continue;
    for (const auto& [name, input] : request.inputs)
      unused.erase(Usage(FieldRole::kInput, name.substr(0, name.find('.'))));
    for (const auto& [name, value] : request.parameters) {
      const auto* choice = std::get_if<std::string>(&value);
      unused.erase(Usage(FieldRole::kParameter, name, choice != nullptr ? *choice : ""));
    }
    for (const auto& [name, output] : outcome.outputs) {
      if (!output.bytes.empty()) unused.erase(Usage(FieldRole::kOutput, name));
    }
  }
  EXPECT_THAT(unused, testing::IsEmpty()) << "the operator's builder in tests/fuzz/requests must make these";
}

}  // namespace
}  // namespace aftermath::test
