#include "kernels/primitives/canvas_arguments.h"

#include <algorithm>

#include "kernels/core/fail.h"

namespace aftermath {
namespace {

// A size out of range counts as 1, so that the run takes place and BatchPlacement::Check names it.
int Largest(const std::vector<int64_t>& sizes, size_t axis) {
  int64_t largest = sizes.empty() ? 0 : 1;
  for (size_t i = axis; i < sizes.size(); i += 2) {
    if (sizes[i] <= BatchPlacement::kMaxSize) largest = std::max(largest, sizes[i]);
  }
  return static_cast<int>(largest);
}

}  // namespace

CanvasArguments::CanvasArguments(ArgumentReader& reader, const CanvasFields& fields, const Input& sizes)
    : sizes_(sizes), canvas_{reader.Read(fields.max_height, 0), reader.Read(fields.max_width, 0)} {
  if (canvas_.height > 0 && canvas_.width > 0) return;
  const std::optional<std::vector<int64_t>> values = reader.ValuesOf(sizes);
  if (!values) {
    throw Invalid("{}: this parameter is required in the fixed-size form, unless {} are on the host",
                  (canvas_.height == 0 ? fields.max_height : fields.max_width).name, sizes.name);
  }
  if (canvas_.height == 0) canvas_.height = Largest(*values, 0);
  if (canvas_.width == 0) canvas_.width = Largest(*values, 1);
}

Error CanvasArguments::Explain(const Fault& fault, const QuoteElement& quote) const {
  const bool is_height = fault.position % 2 == 0;
  return Invalid("{}; expected at most {}, which is {}", quote(sizes_, fault.position),
                 is_height ? "max_height" : "max_width", is_height ? canvas_.height : canvas_.width);
}

}  // namespace aftermath
