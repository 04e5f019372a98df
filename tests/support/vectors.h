// Test data from outside the project, found through AFTERMATH_TESTDATA.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "tests/support/tensor.h"

namespace aftermath::test {

// Empty when the variable is not set; a test then skips itself.
std::optional<std::filesystem::path> TestData();

// A case from another implementation's test suite.
struct Vector {
  std::string name;
  Request request;
  Tensors expected;
  float tolerance = 0;
};

std::vector<Vector> LoadVectors(const std::filesystem::path& test_data, const std::string& op);

// Checks the outputs that the case lists.
void ExpectMatches(const Vector& vector, const Tensors& outputs);

}  // namespace aftermath::test
