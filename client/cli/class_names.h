#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace aftermath::cli {

class ClassNames {
 public:
  ClassNames() = default;
  // From UTF-8 text with a name on each line, from class 0. Or from YAML or JSON with a list of names or a map from
  // classes to names, alone or under the key `names` or `id2label`.
  static ClassNames Read(const std::string& path);

  [[nodiscard]] bool empty() const { return names_.empty(); }
  // One more than the highest class that has a name.
  [[nodiscard]] int64_t class_count() const { return empty() ? 0 : names_.rbegin()->first + 1; }
  // The number itself, for a class without a name.
  std::string operator[](int64_t class_id) const;

 private:
  std::map<int64_t, std::string> names_;
};

}  // namespace aftermath::cli
