#include "server/presets.h"

#include <fmt/ranges.h>
#include <google/protobuf/struct.pb.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include "kernels/core/fail.h"
#include "proto/wire/schema.h"
#include "server/codec/parameters.h"

namespace aftermath::server {
namespace {

namespace pb = google::protobuf;

constexpr size_t kMaxFileBytes = 16 << 20;
constexpr size_t kMaxNameBytes = 128;

std::string ReadText(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string text;
  for (std::array<char, 4096> part{}; file && text.size() <= kMaxFileBytes;) {
    text.append(part.data(), file.read(part.data(), part.size()).gcount());
  }
  if (text.size() > kMaxFileBytes) throw Invalid("the file is past the limit of {} bytes", kMaxFileBytes);
  if (!file.eof()) throw Invalid("cannot read the file: {}", std::strerror(errno));
  if (text.find('\0') != std::string::npos) throw Invalid("the file has zero bytes, as UTF-16 has; save it as UTF-8");
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  return text.substr(text.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
}

// By key, since protobuf's maps have no order and the first mistake should be the same at every start.
std::map<std::string, pb::Value> Members(const pb::Struct& object) {
  return {object.fields().begin(), object.fields().end()};
}

std::string ToJson(const pb::Message& message) {
  std::string json;
  std::ignore = pb::util::MessageToJsonString(message, &json);
  return json;
}

// With single quotes, which the log does not escape.
std::string Quote(const pb::Value& value) {
  std::string json = ToJson(value);
  std::ranges::replace(json, '"', '\'');
  return json;
}

// Protobuf pads its errors with random spaces, and names its own types before the line and column.
std::string Tidy(std::string error) {
  error.erase(std::ranges::unique(error, [](char a, char b) { return a == ' ' && b == ' '; }).begin(), error.end());
  const size_t place = error.find("near ");
  return place == std::string::npos ? error : error.substr(place);
}

void CheckName(std::string_view name) {
  const auto allowed = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.'; };
  if (!name.empty() && name.size() <= kMaxNameBytes && std::ranges::all_of(name, allowed)) return;
  throw Invalid("expected a name of 1 to {} letters, digits, '-', '_' and '.'", kMaxNameBytes);
}

const pb::Descriptor& RequestType(std::string_view operator_name) {
  std::vector<std::string> names;
  for (int i = 0; i < wire::Service().method_count(); ++i) {
    const pb::MethodDescriptor& method = *wire::Service().method(i);
    if (!wire::IsOperator(method)) continue;
    if (names.emplace_back(wire::OperatorName(method)) == operator_name) return *method.input_type();
  }
  throw Invalid("got the operator '{:.64}'; expected one of {}", operator_name, fmt::join(names, ", "));
}

// The value as ParseParameter reads it, or nothing for null. Protobuf is given one field at a time, so that an error
// names the field in any version of it.
std::optional<std::string> ToText(const pb::FieldDescriptor& field, const pb::Value& value) {
  if (value.has_null_value()) return std::nullopt;
  pb::Struct object;
  (*object.mutable_fields())[std::string(field.name())] = value;
  const std::unique_ptr<pb::Message> request(
      pb::MessageFactory::generated_factory()->GetPrototype(field.containing_type())->New());
  pb::util::JsonParseOptions options;
  options.case_insensitive_enum_parsing = true;
  const bool parsed = pb::util::JsonStringToMessage(ToJson(object), request.get(), options).ok();
  // An empty list is refused too: it would be taken for none, which for a filter means the opposite.
  std::vector<std::string> items(field.is_repeated() ? request->GetReflection()->FieldSize(*request, &field) : 1);
  if (!parsed || items.empty()) {
    throw Invalid("{}: got {:.64}; expected {}", field.name(), Quote(value), ExpectedOf(field));
  }
  for (int i = 0; i < std::ssize(items); ++i) {
    pb::TextFormat::PrintFieldValueToString(*request, &field, field.is_repeated() ? i : -1, &items[i]);
  }
  return fmt::to_string(fmt::join(items, ","));
}

void ReadParameters(const pb::Struct& object, int64_t max_list_length, PresetDefinition& preset) {
  const pb::Descriptor& type = RequestType(preset.operator_name);
  std::set<const pb::FieldDescriptor*> seen;
  for (const auto& [key, value] : Members(object)) {
    const pb::FieldDescriptor* camel = type.FindFieldByCamelcaseName(key);
    const pb::FieldDescriptor& field = FindParameter(type, camel != nullptr ? std::string(camel->name()) : key);
    if (!seen.insert(&field).second) throw Invalid("{}: got it twice; expected it once", field.name());
    if (const auto text = ToText(field, value)) {
      preset.parameters.Set(field.name(), ParseParameter(field, *text, max_list_length));
      preset.parameter_texts.emplace(field.name(), *text);
    }
  }
}

PresetDefinition ReadPreset(const std::string& name, const pb::Value& value, int64_t max_list_length) {
  CheckName(name);
  const auto& members = value.struct_value().fields();
  if (members.size() != 1 || !members.begin()->second.has_struct_value()) {
    throw Invalid("got {:.64}; expected one operator, with an object of its parameters", Quote(value));
  }
  const auto& [operator_name, parameters] = *members.begin();
  PresetDefinition preset{name, operator_name};
  ReadParameters(parameters.struct_value(), max_list_length, preset);
  return preset;
}

}  // namespace

void ReadPresets(const std::string& path, int64_t max_list_length,
                 const std::function<void(const PresetDefinition&)>& accept) {
  std::string place = path;
  try {
    pb::Struct file;
    if (const auto status = pb::util::JsonStringToMessage(ReadText(path), &file); !status.ok()) {
      throw Invalid("expected a JSON object of presets: {}", Tidy(std::string(status.message())));
    }
    for (const auto& [name, value] : Members(file)) {
      place = fmt::format("{}: preset '{:.200}'", path, name);
      accept(ReadPreset(name, value, max_list_length));
    }
  } catch (const Error& error) {
    throw Invalid("--presets {}: {}", place, error.what());
  }
}

}  // namespace aftermath::server
