// A request's inputs and parameters by name, and the checked reading of them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "kernels/core/limits.h"
#include "kernels/core/schema.h"
#include "kernels/core/tensor.h"

namespace aftermath {

class Arguments {
 public:
  // Each replaces an earlier argument of its name.
  Arguments& Set(std::string_view name, Parameter value);
  Arguments& SetInput(std::string_view name, const TensorView& tensor);
  // Whole numbers that are not decoded yet and whose sender named no type: a float input makes them FP32.
  Arguments& SetUntypedInput(std::string_view name, const Shape& shape);
  Arguments& Unset(std::string_view name);
  // Takes those of `defaults` whose names are not set yet.
  Arguments& Inherit(const Arguments& defaults);

 private:
  friend class ArgumentReader;

  struct Tensor {
    TensorView view;
    bool untyped = false;
  };
  struct Entry {
    std::string name;
    std::variant<Parameter, Tensor> value;
  };

  Arguments& Replace(Entry entry);

  std::vector<Entry> entries_;
};

// An input that a plan has accepted. An optional one that was left out is false.
struct Input : TensorView {
  std::string_view name;
  int index = -1;  // Its place in Plan::inputs() and Buffers::inputs.

  explicit operator bool() const { return index >= 0; }
};

// Copies to the host an input that lies on a GPU or has no data yet, for a plan whose sizes follow from its values.
using FetchInput = std::function<void(const Input& input, std::span<std::byte> to)>;

// Hands an operator its arguments. Every method throws an Error that names the field if it is missing or wrong.
class ArgumentReader {
 public:
  ArgumentReader(const Arguments& arguments, const Target& target, FetchInput fetch = {});

  [[nodiscard]] const Target& target() const { return target_; }
  [[nodiscard]] bool Has(const Field& field) const;

  // Sizes are from 0 to 2^31 - 1, and the tensor alone is within the memory limit.
  Input Read(const InputField& field);
  // The one tensor of that name, or else those of its levels.
  std::vector<Input> Read(const LevelsField& field);
  // For an input or parameter that only some requests must have.
  void Require(const Field& field) const;

  // A `fallback` is for a field whose default depends on other arguments. Without any default a parameter is required.
  bool Read(const BoolField& field, std::optional<bool> fallback = {});
  int32_t Read(const IntField& field, std::optional<int32_t> fallback = {});
  int32_t Read(const LimitField& field, std::optional<int32_t> fallback = {});
  float Read(const FloatField& field, std::optional<float> fallback = {});
  template <class Enum>
  Enum Read(const ChoiceField<Enum>& field, std::optional<std::type_identity_t<Enum>> fallback = {}) {
    return fallback && !Has(field) ? *fallback : static_cast<Enum>(ChoiceIndex(field));
  }
  std::vector<int32_t> Read(const IntsField& field) { return ReadWithin(field, field.range); }
  std::vector<float> Read(const FloatsField& field);

  // For a range that depends on other arguments.
  int32_t ReadWithin(const IntField& field, IntRange range, std::optional<int32_t> fallback = {});
  std::vector<int32_t> ReadWithin(const IntsField& field, IntRange range);

  // The elements of a small integer input, or nothing if they are not on the host and cannot be fetched. The sender can
  // still change them, so kernels must check what they read against the plan.
  [[nodiscard]] std::optional<std::vector<int64_t>> ValuesOf(const Input& input) const;

  // Checks a batch against the limit on images.
  void CheckImages(const Input& input, int64_t images) const;

  // Refuses any argument that nothing read, and returns the inputs that were.
  std::vector<Input> Finish();

 private:
  template <class Kind>
  const Kind* Take(std::string_view name);
  [[nodiscard]] bool Has(std::string_view name) const;
  Input ReadInput(std::string_view name, Accepts accepts);
  const Parameter& TakeOrDefault(const Field& field);
  size_t ChoiceIndex(const Field& field);

  const std::vector<Arguments::Entry>& entries_;
  const Target& target_;
  FetchInput fetch_;
  std::vector<bool> read_;
  std::vector<Input> inputs_;
};

}  // namespace aftermath
