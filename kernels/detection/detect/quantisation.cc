#include "kernels/detection/detect/quantisation.h"

#include <algorithm>

#include "kernels/core/fail.h"

namespace aftermath::detection {
namespace {

Quantisation Checked(const Input& input, const Field& scale_field, const Field& zero_point_field, Quantisation given) {
  constexpr float kLargestScale = 1e30F;  // Every value is then finite.
  if (!(given.scale > 0 && given.scale <= kLargestScale)) {
    throw Invalid("{}: got {}; expected a positive, finite number", scale_field.name, given.scale);
  }
  const int lowest = input.dtype == DType::kInt8 ? INT8_MIN : 0;
  if (given.zero_point < lowest || given.zero_point > lowest + UINT8_MAX) {
    throw Invalid("{}: got {}; expected {} to {}, since {} is {}", zero_point_field.name, given.zero_point, lowest,
                  lowest + UINT8_MAX, input.name, Name(input.dtype));
  }
  return given;
}

Error NotQuantised(const Field& field, const Input& input) {
  return Invalid("{}: got it, but {} is {}; expected it only for UINT8 or INT8", field.name, input.name,
                 Name(input.dtype));
}

}  // namespace

Quantisation ReadQuantisation(ArgumentReader& reader, const QuantisationFields& fields, const Input& input) {
  const bool is_quantised = IsQuantised(input.dtype);
  for (const Field* field : std::initializer_list<const Field*>{&fields.scale, &fields.zero_point}) {
    if (input && !is_quantised && reader.Has(*field)) throw NotQuantised(*field, input);
    if (!is_quantised || reader.Has(*field)) continue;
    throw Invalid("{}: this parameter is required, since {} is {}; a value is (q - {}) * {}", field->name, input.name,
                  Name(input.dtype), fields.zero_point.name, fields.scale.name);
  }
  // A preset may describe an input that a request leaves out.
  const Quantisation given{reader.Read(fields.scale, 1), reader.Read(fields.zero_point, 0)};
  return input ? Checked(input, fields.scale, fields.zero_point, given) : Quantisation{};
}

std::vector<QuantisedInput> ReadBranch(ArgumentReader& reader, const BranchFields& fields) {
  const std::vector<Input> inputs = reader.Read(fields.input);
  const std::vector<float> scales = reader.Read(fields.scales);
  const std::vector<int32_t> zero_points = reader.Read(fields.zero_points);
  const QuantisationFields& single = fields.quantisation;
  if (inputs.empty()) std::ignore = ReadQuantisation(reader, single, {});

  const auto check_list = [&](const Field& list, size_t size, const Field& one) {
    if (size == 0 || inputs.empty()) return;
    if (reader.Has(one)) throw Invalid("{}: got {} too; expected one of them", list.name, one.name);
    if (std::ranges::all_of(inputs, IsFloat, &Input::dtype)) throw NotQuantised(list, inputs[0]);
    if (size == inputs.size()) return;
    throw Invalid("{}: got {} values; expected {}, one for each level of {}", list.name, size, inputs.size(),
                  fields.input.name);
  };
  check_list(fields.scales, scales.size(), single.scale);
  check_list(fields.zero_points, zero_points.size(), single.zero_point);

  std::vector<QuantisedInput> tensors;
  tensors.reserve(inputs.size());
  for (size_t level = 0; level < inputs.size(); ++level) {
    const Input& input = inputs[level];
    Quantisation quantisation;
    if (scales.empty() && zero_points.empty()) {
      quantisation = ReadQuantisation(reader, single, input);
    } else if (IsQuantised(input.dtype)) {
      quantisation = Checked(input, scales.empty() ? static_cast<const Field&>(single.scale) : fields.scales,
                             zero_points.empty() ? static_cast<const Field&>(single.zero_point) : fields.zero_points,
                             {scales.empty() ? reader.Read(single.scale) : scales[level],
                              zero_points.empty() ? reader.Read(single.zero_point) : zero_points[level]});
    }
    tensors.push_back({input, quantisation});
  }
  return tensors;
}

bool HasQuantisation(const ArgumentReader& reader, const BranchFields& fields) {
  return reader.Has(fields.quantisation.scale) || reader.Has(fields.quantisation.zero_point) ||
         reader.Has(fields.scales) || reader.Has(fields.zero_points);
}

}  // namespace aftermath::detection
