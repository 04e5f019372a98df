// The description of an operator's inputs, parameters and outputs. Each is declared once, as a member of a struct:
//
//   struct PoolSchema : Schema {
//     InputField features{this, "features", Accepts::kFloats, kRequired};
//     FloatField spatial_scale{this, "spatial_scale", 1.0F};
//     OutputField pooled{this, "pooled", OutputKind::kDense};
//   };
//
// Plans read their arguments and find their outputs through these members. Front ends walk Schema::fields().
#pragma once

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "kernels/core/tensor.h"

namespace aftermath {

// A parameter's value. A string is the name of one of a ChoiceField's values.
using Parameter = std::variant<bool, int64_t, double, std::string, std::vector<int64_t>, std::vector<double>>;

enum class FieldKind : uint8_t { kInput, kBool, kInt, kFloat, kChoice, kInts, kFloats, kOutput };

// For a field with no fixed default. What an optional one means when left out is up to the plan.
enum Presence : uint8_t { kRequired, kOptional };

// The element types that an input takes.
enum class Accepts : uint8_t { kFloats, kIntegers, kNumbers, kFloatsOrBytes, kFloatsOrQuantised };

enum class OutputKind : uint8_t {
  kSummary,   // Counts and rows of detections or segments, which callers read on the host.
  kDense,     // As large as a feature map, so it stays on the device of the inputs where it can.
  kLabelMap,  // Dense, and worth run-length coding.
};

inline constexpr int32_t kIntMax = std::numeric_limits<int32_t>::max();

// The most tensors in a LevelsField.
inline constexpr int kMaxLevels = 8;

// Both ends are included.
struct IntRange {
  int32_t lowest;
  int32_t highest = kIntMax;
};

class Schema;

struct Field {
  Field(Schema* schema, std::string_view name, FieldKind kind, Presence presence,
        std::optional<Parameter> fallback = {});
  Field(const Field&) = delete;
  Field& operator=(const Field&) = delete;

  std::string_view name;
  FieldKind kind;
  bool required;
  std::optional<Parameter> fallback;      // The default, where it is the same for every request.
  std::vector<std::string_view> choices;  // Of a ChoiceField.
  std::vector<std::string> level_names;   // Of a LevelsField.
};

struct InputField : Field {
  InputField(Schema* schema, std::string_view name, Accepts accepts, Presence presence)
      : Field(schema, name, FieldKind::kInput, presence), accepts(accepts) {}

  Accepts accepts;
};

// An input that may also come as one tensor for each level of a feature pyramid. Those of `head` are then the inputs
// "head.0", "head.1" and so on.
struct LevelsField : InputField {
  LevelsField(Schema* schema, std::string_view name, Accepts accepts, Presence presence);
};

struct BoolField : Field {
  BoolField(Schema* schema, std::string_view name, Presence presence)
      : Field(schema, name, FieldKind::kBool, presence) {}
  BoolField(Schema* schema, std::string_view name, bool fallback)
      : Field(schema, name, FieldKind::kBool, kOptional, fallback) {}
};

struct IntField : Field {
  IntField(Schema* schema, std::string_view name, IntRange range, Presence presence)
      : Field(schema, name, FieldKind::kInt, presence), range(range) {}
  IntField(Schema* schema, std::string_view name, IntRange range, int32_t fallback)
      : Field(schema, name, FieldKind::kInt, kOptional, int64_t{fallback}), range(range) {}

  IntRange range;
};

// A positive count, or -1 for no limit, which reads as kIntMax.
struct LimitField : Field {
  LimitField(Schema* schema, std::string_view name, Presence presence)
      : Field(schema, name, FieldKind::kInt, presence) {}
  LimitField(Schema* schema, std::string_view name, int32_t fallback = -1)
      : Field(schema, name, FieldKind::kInt, kOptional, int64_t{fallback}) {}
};

// Never NaN.
struct FloatField : Field {
  FloatField(Schema* schema, std::string_view name, Presence presence)
      : Field(schema, name, FieldKind::kFloat, presence) {}
  FloatField(Schema* schema, std::string_view name, float fallback)
      : Field(schema, name, FieldKind::kFloat, kOptional, double{fallback}) {}
};

// `names` lists Enum's values in order.
template <class Enum>
struct ChoiceField : Field {
  ChoiceField(Schema* schema, std::string_view name, std::vector<std::string_view> names, Presence presence)
      : Field(schema, name, FieldKind::kChoice, presence) {
    choices = std::move(names);
  }
  ChoiceField(Schema* schema, std::string_view name, std::vector<std::string_view> names, Enum default_value)
      : ChoiceField(schema, name, std::move(names), kOptional) {
    fallback = std::string(choices.at(static_cast<size_t>(default_value)));
  }
};

// An optional list is empty when left out.
struct IntsField : Field {
  IntsField(Schema* schema, std::string_view name, IntRange range, Presence presence = kOptional)
      : Field(schema, name, FieldKind::kInts, presence), range(range) {}

  IntRange range;
};

struct FloatsField : Field {
  FloatsField(Schema* schema, std::string_view name, Presence presence = kOptional)
      : Field(schema, name, FieldKind::kFloats, presence) {}
};

// An output as one plan has sized it.
struct Output {
  static constexpr int kFixedSize = -1;

  std::string_view name;
  DType dtype;
  Shape capacity;
  int row_counter;  // Otherwise the first size is Report::rows of this.
  OutputKind kind;
  int index;  // Its place in Buffers::outputs.

  [[nodiscard]] size_t bytes() const { return TensorView{dtype, capacity}.bytes(); }
};

struct OutputField : Field {
  OutputField(Schema* schema, std::string_view name, OutputKind output_kind = OutputKind::kSummary);

  [[nodiscard]] Output Sized(DType dtype, const Shape& capacity, int row_counter = Output::kFixedSize) const {
    return {name, dtype, capacity, row_counter, output_kind, index};
  }

  OutputKind output_kind;
  int index;
};

class Schema {
 public:
  Schema() = default;
  Schema(const Schema&) = delete;
  Schema& operator=(const Schema&) = delete;

  // In the order of their declarations.
  [[nodiscard]] std::span<const Field* const> fields() const { return fields_; }

 private:
  friend struct Field;
  friend struct OutputField;

  std::vector<const Field*> fields_;
  int outputs_ = 0;
};

// The one instance of a schema.
template <class ConcreteSchema>
const ConcreteSchema& SchemaOf() {
  static const auto* const schema = new ConcreteSchema();  // Never destroyed: threads may outlive main().
  return *schema;
}

}  // namespace aftermath
