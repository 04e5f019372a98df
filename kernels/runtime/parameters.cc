#include "kernels/runtime/parameters.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <vector>

#include "kernels/core/fail.h"

namespace aftermath {
namespace {

[[noreturn]] void Refuse(const Field& field, std::string_view text) {
  throw Invalid("{}: got '{:.64}'; expected {}{}", field.name, text, ExpectedOf(field),
                IsList(field) ? ", separated by commas" : "");
}

std::string_view Trim(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

bool EqualsIgnoringCase(std::string_view text, std::string_view capitals) {
  return std::ranges::equal(text, capitals, {}, [](unsigned char letter) { return std::toupper(letter); });
}

template <class Number>
Number ParseNumber(const Field& field, std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end()) Refuse(field, text);
  return number;
}

template <class Number>
Parameter ParseNumbers(const Field& field, std::string_view text) {
  if (!IsList(field)) return ParseNumber<Number>(field, text);
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);  // As Python prints a list.
  std::vector<Number> list;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(',', start), text.size());
    list.push_back(ParseNumber<Number>(field, Trim(text.substr(start, end - start))));
    start = end + 1;
  }
  return list;
}

bool IsReal(const Field& field) { return field.kind == FieldKind::kFloat || field.kind == FieldKind::kFloats; }

}  // namespace

FieldRole RoleOf(const Field& field) {
  if (field.kind == FieldKind::kInput) return FieldRole::kInput;
  return field.kind == FieldKind::kOutput ? FieldRole::kOutput : FieldRole::kParameter;
}

bool IsList(const Field& field) { return field.kind == FieldKind::kInts || field.kind == FieldKind::kFloats; }

const Field& FindField(const Schema& schema, FieldRole role, std::string_view name) {
  for (const Field* field : schema.fields()) {
    if (RoleOf(*field) != role) continue;
    if (field->name == name || std::ranges::count(field->level_names, name) > 0) return *field;
  }
  std::vector<std::string_view> names;
  for (const bool required : {true, false}) {
    for (const Field* field : schema.fields()) {
      if (RoleOf(*field) == role && field->required == required) names.push_back(field->name);
    }
  }
  constexpr std::array kRoleNames = {"input", "parameter", "output"};
  throw Invalid("{:.64}: the operator has no such {}; expected one of {}", name,
                kRoleNames.at(static_cast<size_t>(role)), fmt::join(names, ", "));
}

std::string ExpectedOf(const Field& field) {
  if (field.kind == FieldKind::kBool) return "true or false";
  if (field.kind == FieldKind::kChoice) return fmt::format("one of {}", fmt::join(field.choices, ", "));
  if (IsList(field)) return IsReal(field) ? "a list of one or more numbers" : "a list of one or more integers";
  return IsReal(field) ? "a number" : "an integer";
}

Parameter ParseParameter(const Field& field, std::string_view text) {
  text = Trim(text);
  if (field.kind == FieldKind::kBool) {
    if (!EqualsIgnoringCase(text, "TRUE") && !EqualsIgnoringCase(text, "FALSE")) Refuse(field, text);
    return EqualsIgnoringCase(text, "TRUE");
  }
  if (field.kind == FieldKind::kChoice) {
    for (const std::string_view choice : field.choices) {
      if (EqualsIgnoringCase(text, choice)) return std::string(choice);
    }
    Refuse(field, text);
  }
  return IsReal(field) ? ParseNumbers<double>(field, text) : ParseNumbers<int64_t>(field, text);
}

std::string FormatParameter(const Parameter& value) {
  const auto format = []<class T>(const T& held) {
    if constexpr (std::is_class_v<T> && !std::is_same_v<T, std::string>) {
      return fmt::to_string(fmt::join(held, ","));
    } else {
      return fmt::to_string(held);
    }
  };
  return std::visit(format, value);
}

}  // namespace aftermath
