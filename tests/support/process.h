// Other programs, run by a test.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace aftermath::test {

// A new folder, removed with its contents at the end of the scope.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  [[nodiscard]] std::string operator/(const std::string& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

// A running program. It is killed at the end of the scope, and if the test dies.
class Process {
 public:
  // The program is looked for beside the test program, then on PATH. It inherits the environment without the
  // AFTERMATH_* variables, and with `variables`, each "NAME=value".
  explicit Process(const std::vector<std::string>& command, const std::vector<std::string>& variables = {});
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  static constexpr int kNotFound = 127;

  [[nodiscard]] pid_t pid() const { return pid_; }
  // What it has written so far.
  [[nodiscard]] std::string out() const;
  [[nodiscard]] std::string err() const;

  // The exit status, or 128 and the signal's number. Throws if the program does not end within a minute.
  int Wait();
  // Waits until standard error has the text. Throws if the program ends first, or a minute passes.
  void WaitForErr(const std::string& text);

 private:
  bool HasEnded();

  TemporaryFolder folder_;
  pid_t pid_ = -1;
  std::optional<int> status_;
};

}  // namespace aftermath::test
