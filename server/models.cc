#include "server/models.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "kernels/core/fail.h"
#include "proto/wire/schema.h"
#include "server/presets.h"

namespace aftermath::server {
namespace {

Model Describe(std::string name, const google::protobuf::MethodDescriptor& method, Arguments parameters,
               const Plan& plan) {
  return {std::move(name),       FindOperator(wire::OperatorName(method)),     method,
          std::move(parameters), {plan.inputs().begin(), plan.inputs().end()}, plan.outputs()};
}

Model OperatorModel(const google::protobuf::MethodDescriptor& method) {
  const Operator& op = FindOperator(wire::OperatorName(method));
  const Target target;
  // A sample may switch on further outputs to warm them up, which a plain request does not get.
  Arguments sample = op.sample();
  for (int i = 0; i < method.input_type()->field_count(); ++i) {
    const auto& field = *method.input_type()->field(i);
    if (field.type() == google::protobuf::FieldDescriptor::TYPE_BOOL) sample.Set(field.name(), false);
  }
  return Describe(std::string(op.name), method, {}, *op.MakePlan(sample, target));
}

// Planning a request with the preset's parameters puts them through every check that the operator has.
Model PresetModel(const PresetDefinition& preset, const Model& plain, const Limits& limits) {
  Target target;
  target.limits.samples = std::max(target.limits.samples, limits.samples);
  Arguments request = preset.parameters;
  for (const Input& input : plain.inputs) request.SetInput(input.name, input);
  if (plain.op.fit_sample != nullptr) {
    ArgumentReader reader(preset.parameters, target);
    plain.op.fit_sample(reader, request);
  }
  return Describe(preset.name, plain.method, preset.parameters, *plain.op.MakePlan(request, target));
}

}  // namespace

Models::Models(const Config& config) {
  for (int i = 0; i < wire::Service().method_count(); ++i) {
    if (wire::IsOperator(*wire::Service().method(i))) models_.push_back(OperatorModel(*wire::Service().method(i)));
  }
  if (config.presets.empty()) return;
  ReadPresets(config.presets, config.max_list_length, [&](const PresetDefinition& preset) {
    if (Find(preset.name) != nullptr) throw Invalid("an operator has this name; expected another");
    models_.push_back(PresetModel(preset, *Find(preset.operator_name), config.limits));
    models_.back().parameter_texts = preset.parameter_texts;
  });
}

const Model* Models::Find(std::string_view name) const {
  const auto found = std::ranges::find(models_, name, &Model::name);
  return found == models_.end() ? nullptr : &*found;
}

const Model& Models::Preset(std::string_view name, const Operator& op) const {
  const Model* found = Find(name);
  if (found != nullptr && found->is_preset()) {
    if (&found->op == &op) return *found;
    throw Invalid("preset: got {}, which is a preset of {}; expected one of {}", name, found->op.name, op.name);
  }
  std::vector<std::string_view> names;
  for (const Model& model : models_) {
    if (model.is_preset() && &model.op == &op) names.push_back(model.name);
  }
  if (names.empty()) throw Invalid("preset: got {:.64}, but --presets gave this server none for {}", name, op.name);
  throw Invalid("preset: got {:.64}; expected one of {:.500}", name, fmt::to_string(fmt::join(names, ", ")));
}

}  // namespace aftermath::server
