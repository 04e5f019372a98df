// What callers can ask for by name: each operator, and each preset.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/runtime/presets.h"
#include "server/base/config.h"

namespace aftermath::server {

struct Model {
  std::string name;
  const Operator& op;
  Arguments parameters;  // Empty unless the model is a preset.

  // The tensors of a small request with no optional input.
  std::vector<Input> inputs;
  std::vector<Output> outputs;
};

class Models {
 public:
  // Throws an error that names the place, if the file of presets has a mistake.
  explicit Models(const Config& config);

  [[nodiscard]] std::span<const Model> all() const { return models_; }
  [[nodiscard]] std::span<const Preset> presets() const { return presets_; }
  // Null if there is none.
  [[nodiscard]] const Model* Find(std::string_view name) const;
  // Throws unless `op` has a preset of that name.
  [[nodiscard]] const Arguments& PresetParameters(std::string_view name, const Operator& op) const;

 private:
  std::vector<Preset> presets_;
  std::vector<Model> models_;
};

// Throws if a list parameter of `length` values is past --max-list-length.
void CheckListLength(std::string_view name, int64_t length, int64_t max_list_length);
// The same for a list that is still text, with commas between its values.
void CheckListText(std::string_view name, std::string_view text, int64_t max_list_length);

}  // namespace aftermath::server
