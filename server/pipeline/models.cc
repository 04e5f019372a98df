#include "server/pipeline/models.h"

#include <algorithm>
#include <utility>

#include "kernels/core/fail.h"
#include "kernels/runtime/parameters.h"
#include "server/base/status.h"

namespace aftermath::server {
namespace {

Model MakeModel(std::string_view name, const Operator& op, Arguments parameters, const Plan& plan) {
  return {std::string(name), op, std::move(parameters), {plan.inputs().begin(), plan.inputs().end()}, plan.outputs()};
}

std::vector<Preset> LoadPresets(const Config& config) {
  if (config.presets.empty()) return {};
  try {
    std::vector<Preset> presets = ReadPresets(config.presets, config.limits);
    for (const Preset& preset : presets) {
      for (const auto& [name, value] : preset.values) {
        CheckListText(fmt::format("{}: preset '{}': {}", config.presets, preset.name, name), FormatParameter(value),
                      config.max_list_length);
      }
    }
    return presets;
  } catch (const Error&) {
    throw Invalid("--presets {}", ToStatus(std::current_exception()).message);
  }
}

}  // namespace

Models::Models(const Config& config) : presets_(LoadPresets(config)) {
  for (const Operator& op : Operators()) models_.push_back(MakeModel(op.name, op, {}, *PlanSample(op)));
  for (const Preset& preset : presets_) {
    models_.push_back(MakeModel(preset.name, *preset.op, preset.arguments, *PlanSample(preset, config.limits)));
  }
}

const Model* Models::Find(std::string_view name) const {
  const auto found = std::ranges::find(models_, name, &Model::name);
  return found == models_.end() ? nullptr : &*found;
}

const Arguments& Models::PresetParameters(std::string_view name, const Operator& op) const {
  return FindPreset(presets_, name, op, "--presets gave this server").arguments;
}

void CheckListLength(std::string_view name, int64_t length, int64_t max_list_length) {
  if (length <= max_list_length) return;
  throw Exhausted("{}: the list is past the limit of {} values; --max-list-length raises it", name, max_list_length);
}

void CheckListText(std::string_view name, std::string_view text, int64_t max_list_length) {
  CheckListLength(name, std::ranges::count(text, ',') + 1, max_list_length);
}

}  // namespace aftermath::server
