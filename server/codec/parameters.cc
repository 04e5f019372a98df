#include "server/codec/parameters.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <vector>

#include "kernels/core/fail.h"

namespace aftermath::server {
namespace {

using google::protobuf::FieldDescriptor;

// The fields from here on say how a call is made, not what it computes.
constexpr int kFirstCallField = 100;

bool IsParameter(const FieldDescriptor& field) {
  return field.message_type() == nullptr && field.number() < kFirstCallField;
}

bool IsReal(const FieldDescriptor& field) {
  return field.type() == FieldDescriptor::TYPE_FLOAT || field.type() == FieldDescriptor::TYPE_DOUBLE;
}

std::vector<std::string_view> Choices(const FieldDescriptor& field) {
  std::vector<std::string_view> names;
  for (int i = 0; i < field.enum_type()->value_count(); ++i) {
    if (field.enum_type()->value(i)->number() != 0) names.emplace_back(field.enum_type()->value(i)->name());
  }
  return names;
}

[[noreturn]] void Refuse(const FieldDescriptor& field, std::string_view text) {
  throw Invalid("{}: got '{:.64}'; expected {}{}", field.name(), text, ExpectedOf(field),
                field.is_repeated() ? ", separated by commas" : "");
}

std::string_view Trim(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.substr(0, text.find_last_not_of(' ') + 1);
}

bool SameLetters(std::string_view text, std::string_view capitals) {
  return std::ranges::equal(text, capitals, {}, [](unsigned char letter) { return std::toupper(letter); });
}

template <class Number>
Number ParseNumber(const FieldDescriptor& field, std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end()) Refuse(field, text);
  return number;
}

template <class Number>
Parameter ParseNumbers(const FieldDescriptor& field, std::string_view text, int64_t max_list_length) {
  if (!field.is_repeated()) return ParseNumber<Number>(field, text);
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);  // As Python prints a list.
  std::vector<Number> list;
  for (size_t start = 0; start <= text.size();) {
    CheckListLength(field, std::ssize(list) + 1, max_list_length);
    const size_t end = std::min(text.find(',', start), text.size());
    list.push_back(ParseNumber<Number>(field, Trim(text.substr(start, end - start))));
    start = end + 1;
  }
  return list;
}

}  // namespace

const FieldDescriptor& FindParameter(const google::protobuf::Descriptor& request, const std::string& name) {
  const FieldDescriptor* found = request.FindFieldByName(name);
  if (found != nullptr && IsParameter(*found)) return *found;
  std::vector<std::string_view> names;
  for (int i = 0; i < request.field_count(); ++i) {
    if (IsParameter(*request.field(i))) names.emplace_back(request.field(i)->name());
  }
  throw Invalid("{:.64}: the operator has no such parameter; expected one of {}", name, fmt::join(names, ", "));
}

std::string ExpectedOf(const FieldDescriptor& field) {
  if (field.type() == FieldDescriptor::TYPE_BOOL) return "true or false";
  if (field.type() == FieldDescriptor::TYPE_ENUM) return fmt::format("one of {}", fmt::join(Choices(field), ", "));
  if (field.is_repeated()) return IsReal(field) ? "a list of one or more numbers" : "a list of one or more integers";
  return IsReal(field) ? "a number" : "an integer";
}

Parameter ParseParameter(const FieldDescriptor& field, std::string_view text, int64_t max_list_length) {
  text = Trim(text);
  if (field.type() == FieldDescriptor::TYPE_BOOL) {
    if (!SameLetters(text, "TRUE") && !SameLetters(text, "FALSE")) Refuse(field, text);
    return SameLetters(text, "TRUE");
  }
  if (field.type() == FieldDescriptor::TYPE_ENUM) {
    for (const std::string_view choice : Choices(field)) {
      if (SameLetters(text, choice)) return std::string(choice);
    }
    Refuse(field, text);
  }
  return IsReal(field) ? ParseNumbers<double>(field, text, max_list_length)
                       : ParseNumbers<int64_t>(field, text, max_list_length);
}

void CheckListLength(const FieldDescriptor& field, int64_t length, int64_t max_list_length) {
  if (length <= max_list_length) return;
  throw Exhausted("{}: the list is past the limit of {} values; --max-list-length raises it", field.name(),
                  max_list_length);
}

}  // namespace aftermath::server
