// The file of presets: {"NAME": {"OPERATOR": {"PARAMETER": VALUE, ...}}, ...}. Parameters are written as in protobuf's
// JSON form of the operator's request.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/core/registry.h"

namespace aftermath {

// An operator with some of its parameters, under a name.
struct Preset {
  std::string name;
  const Operator* op = nullptr;
  std::map<std::string, Parameter> values{};
  Arguments arguments{};  // The same values, for a request's Arguments::Inherit.
};

// Returns the presets in the order of their names, each checked by PlanSample. An error starts with the path and the
// preset's name.
std::vector<Preset> ReadPresets(const std::string& path, const Limits& limits);

// Throws unless `op` has a preset of that name. If it has none at all, the error reads "... but `origin` none for OP",
// so `origin` is a phrase such as "the file has".
const Preset& FindPreset(std::span<const Preset> presets, std::string_view name, const Operator& op,
                         std::string_view origin);

// Plans a small request that has no optional input or output.
std::unique_ptr<Plan> PlanSample(const Operator& op);
// Plans one with the preset's parameters, which puts them through every check that the operator has.
std::unique_ptr<Plan> PlanSample(const Preset& preset, const Limits& limits);

}  // namespace aftermath
