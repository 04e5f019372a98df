#include "client/cli/print.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <map>
#include <nlohmann/json.hpp>
#include <vector>

#include "client/cli/array.h"
#include "client/cli/gather.h"

namespace aftermath::cli {
namespace {

using client::Tensor;

// The cells of one column of a table, with its heading first.
using Column = std::vector<std::string>;

// An output with more numbers a row is summarised instead.
constexpr int64_t kWidestOutput = 8;
constexpr const char* kNothingFound = "Nothing was found.\n";

Column Headings(const std::string& output, int64_t width) {
  static const std::map<std::string, Column> known = {
      {"boxes", {"x1", "y1", "x2", "y2"}},
      {"oriented_boxes", {"cx", "cy", "w", "h", "angle"}},
      {"scores", {"score"}},
      {"classes", {"class"}},
      {"indices", {"index"}},
      {"segments", {"id", "class", "area", "x1", "y1", "x2", "y2"}},
      {"segment_scores", {"score"}},
  };
  if (known.contains(output)) return known.at(output);
  if (width == 1) return {output};
  Column headings;
  for (int64_t index = 0; index < width; ++index) headings.push_back(fmt::format("{}[{}]", output, index));
  return headings;
}

bool FitsTable(const Tensor& tensor, int64_t rows) {
  const client::Shape& shape = tensor.shape();
  return (shape.size() == 1 || (shape.size() == 2 && shape[1] <= kWidestOutput)) && shape[0] == rows;
}

// Floats get five digits for the output's largest, so pixels and normalised coordinates both read well.
int Decimals(const Array& array) {
  if (array.type.kind != ElementType::kFloat) return 0;
  long double largest = 1;
  for (int64_t position = 0; position < array.size(); ++position) {
    if (std::isfinite(array[position])) largest = std::max(largest, std::abs(array[position]));
  }
  return std::max(1, 4 - static_cast<int>(std::log10(largest)));
}

void AddColumns(const std::string& output, const Tensor& tensor, const ClassNames& names, std::vector<Column>& table) {
  const Array array = ViewOf(tensor);
  const int64_t width = array.size() / array.shape[0];
  const int decimals = Decimals(array);
  int64_t first = 0;
  for (const std::string& heading : Headings(output, width)) {
    Column numbers = {heading};
    Column named = {"name"};
    for (int64_t position = first++; position < array.size(); position += width) {
      numbers.push_back(fmt::format("{:.{}f}", static_cast<double>(array[position]), decimals));
      if (heading == "class") named.push_back(names[static_cast<int64_t>(array[position])]);
    }
    table.push_back(std::move(numbers));
    if (heading == "class" && !names.empty()) table.push_back(std::move(named));
  }
}

std::string LayOut(const std::vector<Column>& table) {
  std::vector<std::string> lines(table[0].size());
  for (const Column& column : table) {
    const size_t width = std::ranges::max(column, {}, &std::string::size).size();
    for (size_t row = 0; row < lines.size(); ++row) {
      if (!lines[row].empty()) lines[row] += "  ";
      lines[row] +=
          column[0] == "name" ? fmt::format("{:<{}}", column[row], width) : fmt::format("{:>{}}", column[row], width);
    }
  }
  for (std::string& line : lines) line.erase(line.find_last_not_of(' ') + 1);
  return fmt::format("{}\n", fmt::join(lines, "\n"));
}

// A row for each keypoint of [K,P,3].
std::string PosesTable(const Tensor& poses) {
  if (poses.size() == 0) return kNothingFound;
  const auto values = poses.As<float>();
  const int decimals = Decimals(ViewOf(poses));
  std::vector<Column> table = {{"person"}, {"keypoint"}, {"x"}, {"y"}, {"score"}};
  for (int64_t row = 0; 3 * row < poses.size(); ++row) {
    table[0].push_back(std::to_string(row / poses.shape()[1]));
    table[1].push_back(std::to_string(row % poses.shape()[1]));
    for (int i = 0; i < 3; ++i)
      table[2 + i].push_back(fmt::format("{:.{}f}", values[3 * row + i], i < 2 ? decimals : 4));
  }
  return LayOut(table);
}

std::string Summary(const std::string& output, const Tensor& tensor) {
  const std::string type = fmt::format("{}: {} {}", output, Name(tensor.dtype()), client::ToString(tensor.shape()));
  if (tensor.size() == 0) return type + "\n";
  const auto [lowest, highest] = Extremes(tensor);
  const int digits = IsFloat(tensor.dtype()) ? 6 : 19;
  return fmt::format("{}, from {:.{}g} to {:.{}g}\n", type, static_cast<double>(lowest), digits,
                     static_cast<double>(highest), digits);
}

void AppendJson(const Array& array, std::span<const int64_t> shape, int64_t& position, std::string& json) {
  if (!shape.empty()) {
    json += '[';
    for (int64_t index = 0; index < shape[0]; ++index) {
      if (index > 0) json += ',';
      AppendJson(array, shape.subspan(1), position, json);
    }
    json += ']';
    return;
  }
  const long double number = array[position++];
  if (array.type.kind != ElementType::kFloat) {
    fmt::format_to(std::back_inserter(json), "{}", static_cast<int64_t>(number));
  } else if (std::isfinite(number)) {
    fmt::format_to(std::back_inserter(json), "{}", static_cast<float>(number));
  } else if (std::isnan(number)) {
    json += R"("NaN")";
  } else {
    json += number > 0 ? R"("Infinity")" : R"("-Infinity")";
  }
}

}  // namespace

std::string FormatTable(const client::Outputs& outputs, const ClassNames& names) {
  if (outputs.size() == 1 && outputs.Find("keypoints") != nullptr) return PosesTable(outputs["keypoints"]);
  std::string summaries;
  std::vector<Column> table;
  int64_t rows = -1;
  for (const auto& [name, tensor] : outputs) {
    if (name == "counts" || name == "segment_counts") {  // The outputs that follow have rows, image after image.
      Column images = {"image"};
      int64_t image = 0;
      for (const int32_t count : tensor.As<int32_t>()) images.insert(images.end(), count, std::to_string(image++));
      rows = std::ssize(images) - 1;
      table = {std::move(images)};
    } else if (name == "map_sizes" || name == "merged_into" || !FitsTable(tensor, rows)) {
      summaries += Summary(name, tensor);
    } else if (rows > 0) {
      AddColumns(name, tensor, names, table);
    }
  }
  if (table.empty()) return summaries;
  return (rows > 0 ? LayOut(table) : kNothingFound) + summaries;
}

std::string FormatJson(const client::Outputs& outputs) {
  std::string json = "{";
  for (const auto& [name, tensor] : outputs) {
    json += fmt::format("{}\n  \"{}\": ", json.size() > 1 ? "," : "", name);
    int64_t position = 0;
    AppendJson(ViewOf(tensor), tensor.shape(), position, json);
  }
  return json + "\n}\n";
}

std::string FormatTable(const client::ServerInfo& info) {
  std::string text =
      fmt::format("version:   {}\ndevice:    {} ({})\noperators: {}\nregions:   {}\nrequests: ", info.version,
                  info.device, info.device_name, fmt::join(info.operators, ", "), info.regions);
  for (const auto& [device, count] : info.requests) text += fmt::format(" {} {}", device, count);
  text += "\nlimits:\n";
  for (const auto& [flag, limit] : info.limits) text += fmt::format("  --{:<26} {}\n", flag, limit);
  if (!info.presets.empty()) text += "presets:\n";
  for (const auto& [name, preset] : info.presets) {
    text += fmt::format("  {}: {}", name, preset.op);
    for (const auto& [field, value] : preset.parameters) text += fmt::format(" {}={}", OptionName(field), value);
    text += '\n';
  }
  return text;
}

std::string FormatJson(const client::ServerInfo& info) {
  nlohmann::json presets = nlohmann::json::object();
  for (const auto& [name, preset] : info.presets)
    presets[name] = {{"op", preset.op}, {"parameters", preset.parameters}};
  const nlohmann::json json = {{"version", info.version},         {"device", info.device},
                               {"device_name", info.device_name}, {"operators", info.operators},
                               {"limits", info.limits},           {"requests", info.requests},
                               {"regions", info.regions},         {"presets", presets}};
  return json.dump(2) + "\n";
}

}  // namespace aftermath::cli
