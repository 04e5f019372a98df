#include "client/cli/class_names.h"

#include <algorithm>
#include <sstream>
#include <string_view>

#include "client/cli/failure.h"
#include "client/cli/file.h"

namespace aftermath::cli {
namespace {

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
constexpr const char* kBlanks = " \t\r";

}  // namespace

ClassNames ClassNames::Read(const std::string& path) {
  return About(path, [&] {
    std::string text = ReadFile(path);
    if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
    if (text.find('\0') != std::string::npos) Fail("is not UTF-8 text; save it as that");
    if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
    text.erase(text.find_last_not_of(" \t\r\n") + 1);
    ClassNames names;
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line);) {
      line.erase(line.find_last_not_of(kBlanks) + 1).erase(0, line.find_first_not_of(kBlanks));
      // Tools differ on whether a blank line takes a class number.
      if (line.empty()) Fail("line {} is blank; give every class a name", names.names_.size() + 1);
      if (std::ranges::any_of(line, [](unsigned char letter) { return letter < ' '; })) {
        Fail("line {} holds a tab or another control character; expected one name a line", names.names_.size() + 1);
      }
      names.names_.push_back(line);
    }
    if (names.empty()) Fail("holds no names");
    return names;
  });
}

std::string ClassNames::operator[](int64_t class_id) const {
  return class_id >= 0 && class_id < std::ssize(names_) ? names_[class_id] : std::to_string(class_id);
}

}  // namespace aftermath::cli
