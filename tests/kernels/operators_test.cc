// What holds for every operator in the registry.
#include "kernels/core/registry.h"
#include "tests/support/device_test.h"
#include "tests/support/vectors.h"

namespace aftermath::test {
namespace {

using EveryOperator = DeviceTest;
AFTERMATH_ON_EACH_DEVICE(EveryOperator);

TEST_P(EveryOperator, PassesTheCasesOfOtherImplementations) {
  const auto test_data = TestData();
  if (!test_data) GTEST_SKIP() << "AFTERMATH_TESTDATA is not set";
  for (const Operator& op : Operators()) {
    const std::string name(op.name);
    if (!exists(*test_data / "vectors" / (name + ".json"))) continue;
    for (const Vector& vector : LoadVectors(*test_data, name)) ExpectMatches(vector, Run(vector.request));
  }
}

TEST_P(EveryOperator, RefusesAnUnknownArgument) {
  for (const Operator& op : Operators()) {
    EXPECT_THAT([&] { return op.MakePlan(op.sample().Set("colour", true), {GetParam(), {}}); },
                testing::ThrowsMessage<Error>(testing::StartsWith("colour: ")));
  }
}

}  // namespace
}  // namespace aftermath::test
