// An operator's fields by name, and its parameters as text, as presets and the Open Inference Protocol give them.
#pragma once

#include <string>
#include <string_view>

#include "kernels/core/schema.h"

namespace aftermath {

enum class FieldRole : uint8_t { kInput, kParameter, kOutput };

FieldRole RoleOf(const Field& field);
bool IsList(const Field& field);

// Throws an error that lists the fields of that role, unless one of them, or one of its levels, has the name.
const Field& FindField(const Schema& schema, FieldRole role, std::string_view name);

// "true or false", "one of MAX, MEAN" and so on.
std::string ExpectedOf(const Field& field);

// Reads "true", "3", "0.5", "yolov8" or "1,2,3" as the field's kind. Throws if it is none of that kind. An empty list
// is refused: it would read as a list that was left out, which for a filter means everything.
Parameter ParseParameter(const Field& field, std::string_view text);

// Text that ParseParameter reads back.
std::string FormatParameter(const Parameter& value);

}  // namespace aftermath
