#pragma once

#include <optional>
#include <vector>

#include "client/engine/arrays.h"
#include "kernels/core/registry.h"

namespace aftermath::python {

// One call's arguments, which keep their arrays alive. Make and destroy it with the GIL held.
//
// An input is an array or a DLPack capsule, or anything that the package's `to_wire` takes. It may also be a dtype's
// name paired with an array of its bits, or with a shape for a tensor that has no data. A parameter is a bool, an int,
// a float, a choice in either case, or a list of numbers.
class CallArguments {
 public:
  // Inputs on a GPU must be on `gpu`.
  CallArguments(const Operator& op, const nb::dict& inputs, const nb::dict& parameters, std::optional<int> gpu);

  [[nodiscard]] const Arguments& get() const { return arguments_; }

 private:
  TensorView ReadInput(const Operator& op, nb::handle name, nb::handle value);

  Arguments arguments_;
  std::vector<ImportedArray> arrays_;
  std::vector<std::vector<int64_t>> integer_lists_;
};

nb::object ToPython(const Parameter& value);

}  // namespace aftermath::python
