#include "client/engine/call_arguments.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <string>

#include "kernels/core/fail.h"
#include "kernels/runtime/parameters.h"

namespace aftermath::python {
namespace {

std::string_view Text(nb::handle text) { return nb::cast<std::string_view>(text); }

Parameter ReadParameter(std::string_view name, nb::handle value) {
  if (nb::isinstance<nb::bool_>(value)) return value.ptr() == Py_True;
  if (nb::isinstance<nb::float_>(value)) return nb::cast<double>(value);
  if (nb::isinstance<nb::str>(value)) {
    std::string choice(Text(value));
    std::ranges::transform(choice, choice.begin(), [](char c) { return c >= 'a' && c <= 'z' ? c - 'a' + 'A' : c; });
    return choice;
  }
  if (int64_t whole = 0; nb::try_cast(value, whole, /*convert=*/false)) return whole;
  if (std::vector<int64_t> wholes; nb::try_cast(value, wholes, /*convert=*/false)) return wholes;
  if (std::vector<double> numbers; nb::try_cast(value, numbers, /*convert=*/false)) return numbers;
  throw Invalid("{}: got {:.80}; expected integers that fit 32 bits", name, nb::repr(value).c_str());
}

Accepts AcceptedBy(const Operator& op, std::string_view name) {
  return static_cast<const InputField&>(FindField(*op.schema, FieldRole::kInput, name)).accepts;
}

bool TakesOnlyFloats(const Operator& op, std::string_view name) {
  const Accepts accepts = AcceptedBy(op, name);
  return accepts != Accepts::kIntegers && accepts != Accepts::kNumbers;
}

bool IsList(nb::handle value) { return PyList_CheckExact(value.ptr()) || PyTuple_CheckExact(value.ptr()); }

// Reads lists such as `image_sizes`, which NumPy takes microseconds over. Nothing unless `value` is a matrix of ints.
std::optional<Shape> ReadIntegerRows(nb::handle value, std::vector<int64_t>& elements) {
  if (!IsList(value)) return std::nullopt;
  size_t rows = 0;
  for (const nb::handle row : value) {
    if (!IsList(row) || (rows > 0 && nb::len(row) * rows != elements.size())) return std::nullopt;
    for (const nb::handle element : row) {
      if (!PyLong_CheckExact(element.ptr()) || !nb::try_cast(element, elements.emplace_back())) return std::nullopt;
    }
    ++rows;
  }
  if (elements.empty()) return std::nullopt;
  return Shape{static_cast<int64_t>(rows), static_cast<int64_t>(elements.size() / rows)};
}

bool NamesItsDType(nb::handle value) {
  return nb::isinstance<nb::tuple>(value) && nb::len(value) == 2 && nb::isinstance<nb::str>(value[0]);
}

// For BF16, whose bits NumPy holds as 16-bit integers.
TensorView Reinterpreted(DType dtype, nb::handle bits, ImportedArray& imported) {
  TensorView tensor = ImportArray(bits, imported).value();
  if (SizeOf(tensor.dtype) != SizeOf(dtype)) throw Invalid("got {} for {}", Name(tensor.dtype), Name(dtype));
  tensor.dtype = dtype;
  return tensor;
}

}  // namespace

CallArguments::CallArguments(const Operator& op, const nb::dict& inputs, const nb::dict& parameters,
                             std::optional<int> gpu) {
  arrays_.reserve(inputs.size());
  for (const auto [name, value] : inputs) {
    const TensorView tensor = ReadInput(op, name, value);
    if (tensor.location == Device::kCuda && arrays_.back().device_id() != gpu) {
      throw Invalid("{}: is on GPU {}; expected it on the host, or on the GPU of the other inputs", Text(name),
                    arrays_.back().device_id());
    }
    arguments_.SetInput(Text(name), tensor);
  }
  for (const auto [name, value] : parameters) arguments_.Set(Text(name), ReadParameter(Text(name), value));
}

TensorView CallArguments::ReadInput(const Operator& op, nb::handle name, nb::handle value) {
  ImportedArray& array = arrays_.emplace_back();
  try {
    std::vector<int64_t> integers;
    if (const auto shape = ReadIntegerRows(value, integers); shape && !TakesOnlyFloats(op, Text(name))) {
      return {DType::kInt64, *shape, integer_lists_.emplace_back(std::move(integers)).data()};
    }
    if (const auto tensor = ImportArray(value, array)) {
      // For any other input, an array of int8 is widened below. Whoever made a capsule has seen to that.
      if (tensor->dtype != DType::kInt8 || PyCapsule_CheckExact(value.ptr()) ||
          AcceptedBy(op, Text(name)) == Accepts::kFloatsOrQuantised) {
        return *tensor;
      }
    }
    if (NamesItsDType(value)) {
      const DType dtype = DTypeNamed(Text(value[0]));
      if (!nb::isinstance<nb::tuple>(value[1])) return Reinterpreted(dtype, value[1], array);
      return {dtype, Shape(nb::cast<std::vector<int64_t>>(value[1]))};
    }

    const nb::object wire = nb::module_::import_("aftermath._tensors").attr("to_wire")(name, value);
    const nb::object dtype = wire[0];
    nb::object converted = wire[1];
    const bool has_no_type = Text(dtype).empty();
    if (has_no_type && TakesOnlyFloats(op, Text(name))) converted = converted.attr("astype")("float32");
    if (Text(dtype) == Name(DType::kBf16)) return Reinterpreted(DType::kBf16, converted.attr("view")("uint16"), array);
    return ImportArray(converted, array).value();
  } catch (const Error& error) {
    throw Invalid("{}: {}", Text(name), error.what());
  }
}

nb::object ToPython(const Parameter& value) {
  return std::visit([](const auto& held) { return nb::cast(held); }, value);
}

}  // namespace aftermath::python
