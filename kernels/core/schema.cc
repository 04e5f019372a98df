#include "kernels/core/schema.h"

namespace aftermath {

Field::Field(Schema* schema, std::string_view name, FieldKind kind, Presence presence,
             std::optional<Parameter> fallback)
    : name(name), kind(kind), required(presence == kRequired), fallback(std::move(fallback)) {
  schema->fields_.push_back(this);
}

OutputField::OutputField(Schema* schema, std::string_view name, OutputKind output_kind)
    : Field(schema, name, FieldKind::kOutput, kOptional), output_kind(output_kind), index(schema->outputs_++) {}

}  // namespace aftermath
