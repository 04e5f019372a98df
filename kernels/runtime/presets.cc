#include "kernels/runtime/presets.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>

#include "kernels/core/fail.h"
#include "kernels/runtime/parameters.h"

namespace aftermath {
namespace {

using Json = nlohmann::json;

constexpr size_t kMaxFileBytes = 16 << 20;
constexpr size_t kMaxNameBytes = 128;
// Values are printed and flattened recursively, so their depth must not exhaust the stack.
constexpr int kMaxDepth = 32;

std::string ReadText(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  for (std::array<char, 4096> part{}; file && text.size() <= kMaxFileBytes;) {
    text.append(part.data(), file.read(part.data(), part.size()).gcount());
  }
  if (text.size() > kMaxFileBytes) throw Invalid("the file is past the limit of {} bytes", kMaxFileBytes);
  if (!file.eof()) throw Invalid("cannot read the file: {}", std::strerror(errno));
  if (text.find('\0') != std::string::npos) throw Invalid("the file has zero bytes, as UTF-16 has; save it as UTF-8");
  return text;
}

// With single quotes, which a log does not escape.
std::string Quote(const Json& value) {
  std::string text = value.dump();
  std::ranges::replace(text, '"', '\'');
  return text;
}

// Appends the string that starts at `start`, in double quotes, and returns where it ends.
size_t AppendString(std::string_view text, size_t start, std::string& strict) {
  size_t place = start + 1;
  strict += '"';
  for (; place < text.size() && text[place] != text[start]; ++place) {
    const bool is_escape = text[place] == '\\' && place + 1 < text.size();
    if (is_escape) ++place;
    if (text[place] == '"' || (is_escape && text[place] != '\'')) strict += '\\';
    strict += text[place];
  }
  if (place < text.size()) strict += '"';
  return place + 1;
}

// The format is that of protobuf's JSON parser, which also takes single quotes, bare keys and trailing commas.
std::string ToStrictJson(std::string_view text) {
  constexpr std::string_view kSpaces = " \t\r\n";
  const auto next_token_is = [&](size_t place, std::string_view any_of) {
    place = text.find_first_not_of(kSpaces, place);
    return place != std::string_view::npos && any_of.find(text[place]) != std::string_view::npos;
  };
  const auto is_in_word = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '$'; };
  std::string strict;
  for (size_t place = 0; place < text.size();) {
    if (text[place] == '"' || text[place] == '\'') {
      place = AppendString(text, place, strict);
    } else if (is_in_word(text[place])) {
      const std::string_view word(&text[place], std::find_if_not(text.begin() + place, text.end(), is_in_word));
      place += word.size();
      strict += next_token_is(place, ":") ? fmt::format("\"{}\"", word) : word;
    } else {
      strict += text[place] == ',' && next_token_is(place + 1, "]}") ? ' ' : text[place];
      ++place;
    }
  }
  return strict;
}

Json ParseObject(const std::string& text) {
  const auto refusal = [](std::string_view why) { return Invalid("expected a JSON object of presets: {:.300}", why); };
  // The library would silently keep the last value of a repeated key.
  std::vector<std::set<std::string>> keys_of_open_objects;
  const auto check = [&](int depth, Json::parse_event_t event, const Json& parsed) {
    if (depth > kMaxDepth) throw refusal("the values are nested too deeply");
    if (event == Json::parse_event_t::object_start) keys_of_open_objects.emplace_back();
    if (event == Json::parse_event_t::object_end) keys_of_open_objects.pop_back();
    if (event == Json::parse_event_t::key && !keys_of_open_objects.back().insert(parsed.get<std::string>()).second) {
      throw refusal(fmt::format("got the map key {} twice", Quote(parsed)));
    }
    return true;
  };
  try {
    Json file = Json::parse(ToStrictJson(text), check);
    if (!file.is_object()) throw refusal(fmt::format("got {:.64}", Quote(file)));
    return file;
  } catch (const Json::exception& error) {
    const std::string_view why = error.what();
    throw refusal(why.substr(why.find(' ') + 1));  // The first word is the library's code for the error.
  }
}

void CheckName(std::string_view name) {
  const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.'; };
  if (name.empty() || name.size() > kMaxNameBytes || !std::ranges::all_of(name, allowed)) {
    throw Invalid("expected a name of 1 to {} letters, digits, '-', '_' and '.'", kMaxNameBytes);
  }
  if (std::ranges::count(Operators(), name, &Operator::name) > 0) {
    throw Invalid("an operator has this name; expected another");
  }
}

const Operator& OperatorNamed(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Operator& op : Operators()) {
    if (names.emplace_back(op.name) == name) return op;
  }
  throw Invalid("got the operator '{:.64}'; expected one of {}", name, fmt::join(names, ", "));
}

// "num_classes" for "numClasses".
std::string ToSnakeCase(std::string_view name) {
  std::string snake;
  for (const unsigned char letter : name) {
    if (std::isupper(letter) != 0) snake += '_';
    snake += static_cast<char>(std::tolower(letter));
  }
  return snake;
}

// Protobuf's JSON form allows a number in quotes, which is also how it writes "Infinity".
std::optional<double> ToNumber(const Json& value) {
  if (value.is_number()) return value.get<double>();
  if (!value.is_string()) return std::nullopt;
  const std::string_view text = value.get_ref<const std::string&>();
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

// Appends a number, or those of a list. Returns false if one is not of the type.
template <class Number>
bool AppendNumbers(const Json& value, std::vector<Number>& numbers) {
  if (value.is_array()) {
    return std::all_of(value.begin(), value.end(), [&](const Json& item) { return AppendNumbers(item, numbers); });
  }
  const std::optional<double> number = ToNumber(value);
  if (!number) return false;
  const bool fits = std::is_integral_v<Number> ? *number == std::trunc(*number) && std::abs(*number) < 0x1p53
                                               : std::isinf(static_cast<float>(*number)) == std::isinf(*number);
  if (fits) numbers.push_back(static_cast<Number>(*number));
  return fits;
}

// An empty list is refused: it would read as a list that was left out, which for a filter means everything.
template <class Number>
std::optional<Parameter> ToNumbers(const Field& field, const Json& value) {
  std::vector<Number> numbers;
  if ((value.is_array() && !IsList(field)) || !AppendNumbers(value, numbers) || numbers.empty()) return std::nullopt;
  return IsList(field) ? Parameter(std::move(numbers)) : Parameter(numbers.front());
}

// Nothing if the value is not of the field's kind.
std::optional<Parameter> ToParameter(const Field& field, const Json& value) {
  if (field.kind == FieldKind::kInt || field.kind == FieldKind::kInts) return ToNumbers<int64_t>(field, value);
  if (field.kind == FieldKind::kFloat || field.kind == FieldKind::kFloats) return ToNumbers<double>(field, value);
  if (field.kind == FieldKind::kBool && value.is_boolean()) return value.get<bool>();
  // A choice may be given by the number of its enum value, which counts from 1.
  const std::optional<double> number = ToNumber(value);
  for (size_t index = 0; index < field.choices.size(); ++index) {
    if (number == static_cast<double>(index + 1)) return std::string(field.choices[index]);
  }
  if (value.is_string()) return ParseParameter(field, value.get_ref<const std::string&>());
  if (number && field.kind == FieldKind::kChoice) return ParseParameter(field, value.dump());
  return std::nullopt;
}

Preset ReadPreset(const std::string& name, const Json& definition) {
  CheckName(name);
  if (!definition.is_object() || definition.size() != 1 || !definition.front().is_object()) {
    throw Invalid("got {:.64}; expected one operator, with an object of its parameters", Quote(definition));
  }
  Preset preset{name, &OperatorNamed(definition.begin().key())};
  std::set<const Field*> seen;
  for (const auto& [key, value] : definition.front().items()) {
    const Field& field = FindField(*preset.op->schema, FieldRole::kParameter, ToSnakeCase(key));
    if (!seen.insert(&field).second) throw Invalid("{}: got it twice; expected it once", field.name);
    if (value.is_null()) continue;
    const std::optional<Parameter> parameter = ToParameter(field, value);
    if (!parameter) throw Invalid("{}: got {:.64}; expected {}", field.name, Quote(value), ExpectedOf(field));
    preset.values.emplace(field.name, *parameter);
    preset.arguments.Set(field.name, *parameter);
  }
  return preset;
}

}  // namespace

std::vector<Preset> ReadPresets(const std::string& path, const Limits& limits) {
  std::vector<Preset> presets;
  std::string place = path;
  try {
    const Json file = ParseObject(ReadText(path));
    for (const auto& [name, definition] : file.items()) {
      place = fmt::format("{}: preset '{:.200}'", path, name);
      PlanSample(presets.emplace_back(ReadPreset(name, definition)), limits);
    }
  } catch (const Error& error) {
    throw error.limit() ? PastLimit(*error.limit(), "{}: {}", place, error.what())
                        : Invalid("{}: {}", place, error.what());
  }
  return presets;
}

const Preset& FindPreset(std::span<const Preset> presets, std::string_view name, const Operator& op,
                         std::string_view origin) {
  if (const auto found = std::ranges::find(presets, name, &Preset::name); found != presets.end()) {
    if (found->op == &op) return *found;
    throw Invalid("preset: got {}, which is a preset of {}; expected one of {}", name, found->op->name, op.name);
  }
  std::vector<std::string_view> names;
  for (const Preset& preset : presets) {
    if (preset.op == &op) names.push_back(preset.name);
  }
  if (names.empty()) throw Invalid("preset: got {:.64}, but {} none for {}", name, origin, op.name);
  throw Invalid("preset: got {:.64}; expected one of {:.500}", name, fmt::to_string(fmt::join(names, ", ")));
}

std::unique_ptr<Plan> PlanSample(const Operator& op) {
  // A sample may switch on optional outputs to warm them up.
  Arguments sample = op.sample();
  for (const Field* field : op.schema->fields()) {
    if (field->kind == FieldKind::kBool && ArgumentReader(sample, {}).Has(*field)) sample.Set(field->name, false);
  }
  return op.MakePlan(sample, {});
}

std::unique_ptr<Plan> PlanSample(const Preset& preset, const Limits& limits) {
  // A tight limit must not refuse the sample, but a raised limit on samples allows larger bins.
  Target target;
  target.limits.samples = std::max(target.limits.samples, limits.samples);
  Arguments request = preset.arguments;
  const std::unique_ptr<Plan> plain = PlanSample(*preset.op);
  for (const Input& input : plain->inputs()) request.SetInput(input.name, input);
  if (preset.op->fit_sample != nullptr) {
    ArgumentReader reader(preset.arguments, target);
    preset.op->fit_sample(reader, request);
  }
  return preset.op->MakePlan(request, target);
}

}  // namespace aftermath
