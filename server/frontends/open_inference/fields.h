// The small parts of a ModelInferRequest, read in place. Every function throws if the field is not what it should be.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "server/frontends/codec/field_reader.h"
#include "server/pipeline/regions/request_regions.h"

namespace aftermath::server::open_inference {

// Calls `visit` with the body of each occurrence of a string or message field.
template <class Visit>
void ForEach(Bytes message, int number, Visit visit) {
  while (const std::optional<WireField> field = TakeField(message)) {
    if (field->number == number) visit(field->body);
  }
}

// Throws unless every field has a number up to `highest` and is length-delimited. Field `list` may also be varints.
void CheckFields(Bytes message, std::string_view what, int highest, int list = 0);

// The last occurrence of a short string field, or the empty string. `what` names it in an error.
std::string ReadName(const Bytes& message, int number, std::string_view what);

// An entry of a map of InferParameter. Every value is turned into text, so that each type has one way of being read.
struct TextParameter {
  std::string name;
  std::string value;
};
TextParameter ReadParameter(const Bytes& entry);

// Where the parameters in field `number` of an input or output put it, if in a region. A size of 0 is returned
// unchanged.
std::optional<RegionSlice> ReadSlice(const Bytes& tensor, int number, std::string_view name);

}  // namespace aftermath::server::open_inference
