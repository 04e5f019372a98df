// The file of presets: {"NAME": {"OPERATOR": {the parameters of its request, in protobuf's JSON form}}, ...}.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include "kernels/core/arguments.h"

namespace aftermath::server {

struct PresetDefinition {
  std::string name;
  std::string operator_name;
  Arguments parameters{};
  std::map<std::string, std::string> parameter_texts{};  // The same parameters, as ParseParameter reads them.
};

// Calls `accept` with each preset, in the order of their names. An error, also one from `accept`, names the file and
// the preset.
void ReadPresets(const std::string& path, int64_t max_list_length,
                 const std::function<void(const PresetDefinition&)>& accept);

}  // namespace aftermath::server
