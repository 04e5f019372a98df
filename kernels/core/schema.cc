#include "kernels/core/schema.h"

namespace aftermath {

Field::Field(Schema* schema, std::string_view name, FieldKind kind, Presence presence,
             std::optional<Parameter> fallback)
    : name(name), kind(kind), required(presence == kRequired), fallback(std::move(fallback)) {
  schema->fields_.push_back(this);
}

LevelsField::LevelsField(Schema* schema, std::string_view name, Accepts accepts, Presence presence)
    : InputField(schema, name, accepts, presence) {
  for (int level = 0; level < kMaxLevels; ++level)
    level_names.push_back(std::string(name) + "." + std::to_string(level));
}

OutputField::OutputField(Schema* schema, std::string_view name, OutputKind output_kind)
    : Field(schema, name, FieldKind::kOutput, kOptional), output_kind(output_kind), index(schema->outputs_++) {}

}  // namespace aftermath
