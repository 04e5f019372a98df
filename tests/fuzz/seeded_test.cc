// A short run of every fuzz target that needs no libFuzzer, and tries the same inputs each time.

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <random>

#include "tests/fuzz/targets.h"

namespace aftermath::fuzz {
namespace {

constexpr int kMutants = 5000;

std::string Mutated(std::string input, std::minstd_rand& random) {
  for (auto changes = 1 + random() % 4; changes > 0 && !input.empty(); --changes) {
    // Most of what a long input says about its form is near its ends.
    const size_t depth = random() % std::min<size_t>(input.size(), 96);
    const size_t at = random() % 2 == 0 ? depth : input.size() - 1 - depth;
    const auto byte = static_cast<char>(random() >> 8);
    switch (random() % 8) {
      case 0:
        input.erase(at, 1 + random() % 8);
        break;
      case 1:
        input.insert(at, 1, byte);
        break;
      case 2:
        input[at] = '\xff';
        break;
      default:
        input[at] = byte;
    }
  }
  return input;
}

using Fuzz = testing::TestWithParam<FuzzTarget>;

TEST_P(Fuzz, SeedsAndTheirMutantsBreakNoPromise) {
  const std::vector<std::string> seeds = GetParam().seeds();
  std::minstd_rand random(1);
  int accepted = 0;
  for (size_t tried = 0; tried < seeds.size() + kMutants; ++tried) {
    const std::string input = tried < seeds.size() ? seeds[tried] : Mutated(seeds[tried % seeds.size()], random);
    ASSERT_NO_THROW(accepted += GetParam().run(input) ? 1 : 0) << fmt::format("{:?}", input);
  }
  EXPECT_GT(accepted, kMutants / 50) << "too few inputs get past the first checks";
  EXPECT_LT(accepted, kMutants) << "too few inputs are wrong";
}

INSTANTIATE_TEST_SUITE_P(, Fuzz, testing::ValuesIn(AllTargets()), [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace aftermath::fuzz
