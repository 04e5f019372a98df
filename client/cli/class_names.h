#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace aftermath::cli {

class ClassNames {
 public:
  ClassNames() = default;
  // From UTF-8 text with class 0's name on the first line, and so on.
  static ClassNames Read(const std::string& path);

  [[nodiscard]] bool empty() const { return names_.empty(); }
  // The number itself, for a class without a name.
  std::string operator[](int64_t class_id) const;

 private:
  std::vector<std::string> names_;
};

}  // namespace aftermath::cli
