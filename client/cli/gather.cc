#include "client/cli/gather.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <filesystem>
#include <sstream>

#include "client/cli/failure.h"
#include "client/cli/numpy_file.h"

namespace aftermath::cli {
namespace {

using client::Field;
using client::Value;

// No model has this many classes, so a longer range is a mistake.
constexpr double kLongestRange = 1 << 20;

Value ReadValue(const NumpyFile& file, const std::string& name, const Field& field) {
  const Array array = file.Read(name);
  return About(file.Label(name), [&] { return ToValue(array, field); });
}

// `source` is "PATH" or "PATH:NAME".
Value LoadValue(const std::string& source, const Field& field) {
  const size_t colon = source.rfind(':');
  if (colon != std::string::npos && !std::filesystem::exists(source)) {
    return ReadValue(NumpyFile(source.substr(0, colon)), source.substr(colon + 1), field);
  }
  const NumpyFile file(source);
  return ReadValue(file, file.names().size() == 1 ? file.names()[0] : field.name, field);
}

double ParseNumber(std::string_view text) {
  if (text.starts_with('+')) text.remove_prefix(1);
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc{} || end != text.data() + text.size()) Fail("got \"{}\"; expected a number", text);
  return number;
}

// "0,2,11..18", with or without spaces and brackets.
std::vector<double> ParseList(std::string text) {
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  std::ranges::replace(text, ',', ' ');
  std::istringstream items(text);
  std::vector<double> list;
  for (std::string item; items >> item;) {
    const size_t dots = item.find("..");
    const double first = ParseNumber(item.substr(0, dots));
    const double steps = dots == std::string::npos ? 0 : ParseNumber(item.substr(dots + 2)) - first;
    if (!(steps >= 0 && steps < kLongestRange) || steps != std::trunc(steps))
      Fail("got \"{}\"; expected a range such as 11..18", item);
    for (int step = 0; step <= steps; ++step) list.push_back(first + step);
  }
  return list;
}

Value ParseOption(const std::string& text, const Field& field) {
  if (field.kind == Field::Kind::kText) return text;
  const bool names_a_file = text.ends_with(".npy") || text.find(".npz") != std::string::npos;
  if (field.is_input() && !names_a_file && text.starts_with('[')) return ToValue(ParseArray(text), field);
  if (field.is_input() || names_a_file) return LoadValue(text, field);
  if (field.is_list) return ParseList(text);
  if (field.kind == Field::Kind::kEnum) {
    std::string name = text;
    std::ranges::replace(name, '-', '_');
    return name;
  }
  if (field.kind != Field::Kind::kBool) return ParseNumber(text);
  if (text != "true" && text != "false") Fail("got \"{}\"; expected true or false", text);
  return text == "true";
}

// "a.npy,b.npy" is a file for each level, unless one file has that whole name.
void SetOption(const std::string& text, const Field& field, client::Request& request) {
  const bool is_list = field.is_input() && text.find(".np") < text.find(',') && text.find(',') != std::string::npos &&
                       !std::filesystem::exists(text);
  if (!is_list) {
    request.Set(field.name, ParseOption(text, field));
    return;
  }
  std::vector<client::Tensor> levels;
  std::istringstream sources(text);
  for (std::string source; std::getline(sources, source, ',');) {
    levels.push_back(std::get<client::Tensor>(LoadValue(source, field)));
  }
  request.Set(field.name, levels);
}

// numpy.savez calls the arrays that it is given without names arr_0, arr_1 and so on.
bool IsUnnamed(const std::string& name) { return name.empty() || name.starts_with("arr_"); }

void AddNamedArrays(const client::Operator& op, const NumpyFile& file, const client::Request& options,
                    client::Request& request) {
  std::vector<std::string> unused;
  for (const std::string& name : file.names()) {
    const bool is_level = name.size() > 2 && name.rbegin()[1] == '.' && name.back() >= '0' && name.back() <= '9';
    const Field* field = op.Find(is_level ? client::FieldOf(name) : name);
    if (field == nullptr && !IsUnnamed(name)) unused.push_back(file.Label(name));
    if (field == nullptr || options.Has(field->name)) continue;
    if (request.values().contains(name)) Fail("{}: an earlier file has {} too", file.Label(name), name);
    request.Set(name, ReadValue(file, name, *field));
  }
  if (unused.empty()) return;
  fmt::print(stderr, "aftermath: note: {} has no field for {}; to use an array, write such as {} {}\n", op.name,
             fmt::join(unused, ", "), OptionName(op.fields[0].name), unused[0]);
}

void AddUnnamedArrays(const client::Operator& op, const NumpyFile& file, client::Request& request) {
  for (const std::string& name : file.names()) {
    if (!IsUnnamed(name)) continue;
    const auto open = std::ranges::find_if(
        op.fields, [&](const Field& field) { return field.is_input() && !request.Has(field.name); });
    if (open == op.fields.end()) Fail("{}: every input of {} is given already", file.Label(name), op.name);
    request.Set(open->name, ReadValue(file, name, *open));
  }
}

}  // namespace

std::string OptionName(const std::string& field) {
  std::string name = "--" + field;
  std::ranges::replace(name, '_', '-');
  return name;
}

client::Request GatherRequest(const client::Operator& op, const std::map<std::string, std::string>& options,
                              const std::vector<std::string>& files) {
  client::Request from_options(op.name);
  for (const auto& option : options) {
    const Field& field = *op.Find(option.first);
    About(OptionName(field.name), [&] { SetOption(option.second, field, from_options); });
  }
  const std::vector<NumpyFile> opened(files.begin(), files.end());
  client::Request request = from_options;
  for (const NumpyFile& file : opened) AddNamedArrays(op, file, from_options, request);
  for (const NumpyFile& file : opened) AddUnnamedArrays(op, file, request);
  return request;
}

void AddDefaults(const client::Operator& op, const std::map<std::string, std::string>& defaults,
                 client::Request& request) {
  for (const auto& [name, text] : defaults) {
    const Field* field = op.Find(name);  // A newer server may have more.
    if (field != nullptr && !field->is_input() && !request.values().contains(name))
      request.Set(name, ParseOption(text, *field));
  }
}

}  // namespace aftermath::cli
