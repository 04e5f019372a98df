#include "client/cli/class_names.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <regex>
#include <sstream>
#include <string_view>

#include "client/cli/failure.h"
#include "client/cli/file.h"

namespace aftermath::cli {
namespace {

using Names = std::map<int64_t, std::string>;

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
constexpr const char* kBlanks = " \t\r";

bool HasControlCharacter(const std::string& name) {
  return std::ranges::any_of(name, [](unsigned char letter) { return letter < ' '; });
}

// Files of these forms would otherwise pass for lists, and give every class a wrong name.
void RefuseOtherFormats(const std::string& line, size_t number) {
  constexpr size_t kTellingLetters = 40;
  static const std::regex table(R"(^"?\d+"?[,;] ?\D)");
  const std::string start = line.substr(0, kTellingLetters);
  const auto refuse = [&](std::string_view what) {
    Fail("line {}, {:?}, is {}; expected one name a line, YAML or JSON", number, start, what);
  };
  if (std::regex_search(start, table)) refuse("a row of a table");
  if (line.starts_with("# ")) refuse("a comment");
  if (line.starts_with("<?xml")) refuse("XML");
  if (line.size() > 1 && line.ends_with('{')) refuse("Protocol Buffers text or code");
}

// The class that a line such as "12  stop sign" begins with.
std::optional<int32_t> LeadingClass(const std::string& line) {
  std::istringstream words(line);
  int32_t class_id = 0;
  return words >> class_id && class_id >= 0 && words.get() == ' ' ? std::optional(class_id) : std::nullopt;
}

// Edge TPU label files number their lines, and skip the classes that are not used.
Names ByTheirNumbers(const Names& lines) {
  Names numbered;
  for (const auto& [index, line] : lines) {
    const std::optional<int32_t> class_id = LeadingClass(line);
    if (!class_id || (index == 0 ? *class_id != 0 : *class_id <= numbered.rbegin()->first)) return lines;
    numbered[*class_id] = line;
  }
  return numbered;
}

Names FromLines(const std::string& text) {
  Names names;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    const size_t number = names.size() + 1;
    line.erase(line.find_last_not_of(kBlanks) + 1).erase(0, line.find_first_not_of(kBlanks));
    // Tools differ on whether a blank line takes a class number.
    if (line.empty()) Fail("line {} is blank; give every class a name", number);
    if (HasControlCharacter(line)) {
      Fail("line {} holds a tab or another control character; expected one name a line", number);
    }
    RefuseOtherFormats(line, number);
    names.emplace(names.size(), line);
  }
  return ByTheirNumbers(names);
}

// Ultralytics' data.yaml and metadata.yaml have the first key, and Transformers' config.json the second.
YAML::Node NamesIn(const YAML::Node& document) {
  for (const char* key : {"names", "id2label"}) {
    if (document.IsMap() && document[key]) return document[key];
  }
  return document;
}

Names FromYaml(const YAML::Node& node) {
  if (!node.IsMap() && !node.IsSequence()) Fail("is YAML or JSON whose names are neither a list nor a map");
  Names names;
  for (const auto& entry : node) {
    auto class_id = static_cast<int32_t>(names.size());
    if (node.IsMap() && (!YAML::convert<int32_t>::decode(entry.first, class_id) || class_id < 0)) {
      Fail("is YAML or JSON with the key {:?}; expected class numbers, or the key names or id2label",
           entry.first.Scalar());
    }
    const YAML::Node name = node.IsMap() ? entry.second : YAML::Node(entry);
    if (!name.IsScalar() || name.Scalar().empty() || HasControlCharacter(name.Scalar())) {
      Fail("is YAML or JSON in which class {} has no plain name", class_id);
    }
    if (!names.emplace(class_id, name.Scalar()).second) Fail("names class {} twice", class_id);
  }
  return names;
}

// JSON is YAML too. Names on lines of their own parse as one long text, as a list of one such as "[background]", or
// not at all.
std::optional<YAML::Node> ParseDocument(const std::string& path, const std::string& text) {
  const std::string extension = std::filesystem::path(path).extension();
  const bool is_named_so = extension == ".yaml" || extension == ".yml" || extension == ".json";
  try {
    YAML::Node document = YAML::Load(text);
    if (document.IsMap() || (document.IsSequence() && (is_named_so || document.size() > 1))) return document;
  } catch (const YAML::Exception& error) {
    if (is_named_so) Fail("is not valid YAML or JSON: line {}: {}", error.mark.line + 1, error.msg);
  }
  if (is_named_so) Fail("is not valid YAML or JSON: expected a list or a map");
  return std::nullopt;
}

}  // namespace

ClassNames ClassNames::Read(const std::string& path) {
  return About(path, [&] {
    std::string text = ReadFile(path);
    if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
    if (text.find('\0') != std::string::npos) Fail("is not UTF-8 text; save it as that");
    if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
    text.erase(text.find_last_not_of(" \t\r\n") + 1);
    const std::optional<YAML::Node> document = ParseDocument(path, text);
    ClassNames names;
    names.names_ = document ? FromYaml(NamesIn(*document)) : FromLines(text);
    if (names.empty()) Fail("holds no names");
    return names;
  });
}

std::string ClassNames::operator[](int64_t class_id) const {
  const auto found = names_.find(class_id);
  return found == names_.end() ? std::to_string(class_id) : found->second;
}

}  // namespace aftermath::cli
