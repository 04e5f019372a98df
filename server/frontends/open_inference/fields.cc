#include "server/frontends/open_inference/fields.h"

#include <charconv>
#include <locale>

#include "inference/inference.pb.h"
#include "kernels/core/fail.h"

namespace aftermath::server::open_inference {
namespace {

using inference::InferParameter;

constexpr size_t kMaxNameBytes = 4096;
constexpr int kMapKey = 1;
constexpr int kMapValue = 2;

// Text goes back to the caller in replies and errors, where protobuf demands UTF-8.
void CheckUtf8(const std::string& text, std::string_view what) {
  const auto& utf8 = std::use_facet<std::codecvt<char32_t, char8_t, std::mbstate_t>>(std::locale::classic());
  const auto* begin = reinterpret_cast<const char8_t*>(text.data());
  std::mbstate_t state{};
  if (utf8.length(state, begin, begin + text.size(), text.size()) != std::ssize(text)) {
    throw Invalid("{}: got text that is not UTF-8", what);
  }
}

std::string ToText(std::string_view name, WireField choice) {
  const auto is = [&](int number, WireType type) { return choice.number == number && choice.type == type; };
  Bytes& body = choice.body;
  if (is(InferParameter::kStringParamFieldNumber, WireType::kSized)) return body.ToString();
  if (is(InferParameter::kBoolParamFieldNumber, WireType::kVarint)) return fmt::to_string(body.TakeVarint() != 0);
  if (is(InferParameter::kUint64ParamFieldNumber, WireType::kVarint)) return fmt::to_string(body.TakeVarint());
  if (is(InferParameter::kInt64ParamFieldNumber, WireType::kVarint)) {
    return fmt::to_string(static_cast<int64_t>(body.TakeVarint()));
  }
  // The shortest text that reads back as the same number.
  if (is(InferParameter::kDoubleParamFieldNumber, WireType::kFixed64)) return fmt::to_string(body.TakeFixed<double>());
  throw Invalid("{:.64}: got an unknown kind of value, field {}", name, choice.number);
}

uint64_t ToByteCount(std::string_view tensor, const TextParameter& parameter) {
  const std::string_view text = parameter.value;
  uint64_t count = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), count);
  if (error == std::errc() && end == text.end()) return count;
  throw Invalid("{}.{}: got '{:.64}'; expected a number of bytes", tensor, parameter.name, text);
}

}  // namespace

void CheckFields(Bytes message, std::string_view what, int highest, int list) {
  while (const std::optional<WireField> field = TakeField(message)) {
    const bool fits = field->number == list ? field->IsListOf(WireType::kVarint) : field->type == WireType::kSized;
    if (fits && field->number <= highest) continue;
    throw Invalid("{}: got an unknown field, number {} of wire type {}; the client may be newer than the server", what,
                  field->number, static_cast<int>(field->type));
  }
}

std::string ReadName(const Bytes& message, int number, std::string_view what) {
  Bytes last;
  ForEach(message, number, [&](const Bytes& body) { last = body; });
  if (last.size() > kMaxNameBytes) {
    throw Invalid("{}: got {} bytes; expected at most {}", what, last.size(), kMaxNameBytes);
  }
  std::string name = last.ToString();
  CheckUtf8(name, what);
  return name;
}

TextParameter ReadParameter(const Bytes& entry) {
  CheckFields(entry, "parameters", kMapValue);
  TextParameter parameter{ReadName(entry, kMapKey, "a parameter's name"), {}};
  ForEach(entry, kMapValue, [&](Bytes value) {
    while (const std::optional<WireField> choice = TakeField(value)) parameter.value = ToText(parameter.name, *choice);
  });
  CheckUtf8(parameter.value, "a parameter's value");
  return parameter;
}

std::optional<RegionSlice> ReadSlice(const Bytes& tensor, int number, std::string_view name) {
  std::optional<std::string> region;
  std::optional<uint64_t> size;
  std::optional<uint64_t> offset;
  ForEach(tensor, number, [&](const Bytes& entry) {
    const TextParameter parameter = ReadParameter(entry);
    if (parameter.name == "shared_memory_region") {
      region = parameter.value;
    } else if (parameter.name == "shared_memory_byte_size") {
      size = ToByteCount(name, parameter);
    } else if (parameter.name == "shared_memory_offset") {
      offset = ToByteCount(name, parameter);
    } else if (parameter.name != "binary_data" && parameter.name != "binary_data_size") {  // KServe's, meant for HTTP.
      throw Invalid("{}: got the parameter {:.64}; expected only those of shared memory", name, parameter.name);
    }
  });
  if (region && size) return RegionSlice{*region, {offset.value_or(0), *size}};
  if (!region && !size && !offset) return std::nullopt;
  throw Invalid("{}: expected both shared_memory_region and shared_memory_byte_size, or neither", name);
}

}  // namespace aftermath::server::open_inference
