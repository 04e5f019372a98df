// aftermath-fuzz --target=NAME [--seeds=FOLDER] [libFuzzer's flags and folders]
//
// Writes the target's seeds into FOLDER before it starts. Without a target, lists them all.

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <span>

#include "tests/fuzz/targets.h"

namespace {

aftermath::fuzz::FuzzTarget chosen;

// libFuzzer leaves flags with two dashes alone.
std::string_view FlagValue(std::span<char*> arguments, std::string_view prefix) {
  for (const std::string_view argument : arguments) {
    if (argument.starts_with(prefix)) return argument.substr(prefix.size());
  }
  return {};
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  const std::span arguments(*argv, *argc);
  const std::string_view name = FlagValue(arguments, "--target=");
  for (const auto& target : aftermath::fuzz::AllTargets()) {
    if (name.empty()) std::puts(target.name.c_str());
    if (name == target.name) chosen = target;
  }
  if (name.empty()) std::exit(EXIT_SUCCESS);
  aftermath::fuzz::Require(chosen.run != nullptr, "there is no such target; run this without --target for a list");

  const std::filesystem::path folder = FlagValue(arguments, "--seeds=");
  if (folder.empty()) return 0;
  int number = 0;
  for (const std::string& seed : chosen.seeds()) std::ofstream(folder / ("seed-" + std::to_string(number++))) << seed;
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  chosen.run({reinterpret_cast<const char*>(data), size});
  return 0;
}
