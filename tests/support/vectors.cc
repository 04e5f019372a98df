#include "tests/support/vectors.h"

#include <gmock/gmock.h>

#include <cstdlib>
#include <fstream>
#include <nlohmann/json.hpp>

namespace aftermath::test {
namespace {

using Json = nlohmann::json;

Tensors ParseTensors(const Json& json) {
  Tensors tensors;
  for (const auto& [name, tensor] : json.items()) {
    auto dtype = DType::kFp32;
    while (Name(dtype) != tensor.at("dtype").get<std::string>()) dtype = DType(static_cast<int>(dtype) + 1);
    const Shape shape(tensor.at("shape").get<std::vector<int64_t>>());
    tensors[name] =
        IsFloat(dtype) ? Floats(shape, tensor.at("data"), dtype) : Integers(shape, tensor.at("data"), dtype);
  }
  return tensors;
}

Parameter ParseParameter(const Json& json) {
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_integer()) return json.get<int64_t>();
  if (json.is_number()) return json.get<double>();
  if (json.is_string()) return json.get<std::string>();
  return json.get<std::vector<int64_t>>();
}

}  // namespace

std::optional<std::filesystem::path> TestData() {
  const char* folder = std::getenv("AFTERMATH_TESTDATA");
  if (folder == nullptr || *folder == '\0') return std::nullopt;
  return folder;
}

std::vector<Vector> LoadVectors(const std::filesystem::path& test_data, const std::string& op) {
  std::vector<Vector> vectors;
  for (const Json& json : Json::parse(std::ifstream(test_data / "vectors" / (op + ".json")))) {
    Vector vector{json.at("name"),
                  {op, ParseTensors(json.at("inputs")), {}},
                  ParseTensors(json.at("outputs")),
                  json.value("tolerance", 0.0F)};
    for (const auto& [name, value] : json.at("params").items()) vector.request.parameters[name] = ParseParameter(value);
    vectors.push_back(std::move(vector));
  }
  return vectors;
}

void ExpectMatches(const Vector& vector, const Tensors& outputs) {
  for (const auto& [name, expected] : vector.expected) {
    SCOPED_TRACE(vector.name + ": " + name);
    const Tensor& actual = outputs.at(name);
    if (IsFloat(expected.dtype)) {
      EXPECT_EQ(actual.shape.ToString(), expected.shape.ToString());
      EXPECT_THAT(actual.floats(), testing::Pointwise(testing::FloatNear(vector.tolerance), expected.floats()));
    } else {
      EXPECT_EQ(actual, expected);
    }
  }
}

}  // namespace aftermath::test
