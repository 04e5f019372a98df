// What callers can ask for by name: each operator, and each preset.
#pragma once

#include <google/protobuf/descriptor.h>

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/core/registry.h"
#include "server/config.h"

namespace aftermath::server {

struct Model {
  std::string name;
  const Operator& op;
  const google::protobuf::MethodDescriptor& method;
  Arguments parameters;  // A preset's.

  // Those of a small request with no optional input.
  std::vector<Input> inputs;
  std::vector<Output> outputs;

  std::map<std::string, std::string> parameter_texts{};  // A preset's parameters, as Info lists them.

  [[nodiscard]] bool is_preset() const { return name != op.name; }
};

class Models {
 public:
  // Throws an error that names the place, if the file of presets has a mistake.
  explicit Models(const Config& config);

  [[nodiscard]] std::span<const Model> all() const { return models_; }
  // Null if there is none.
  [[nodiscard]] const Model* Find(std::string_view name) const;
  // Throws unless `op` has a preset of that name.
  [[nodiscard]] const Model& Preset(std::string_view name, const Operator& op) const;

 private:
  std::vector<Model> models_;
};

}  // namespace aftermath::server
