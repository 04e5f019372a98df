// The form that never waits.
#include "kernels/core/fixed_size.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "client/engine/bindings.h"
#include "client/engine/call_arguments.h"
#include "client/engine/interruption.h"
#include "kernels/runtime/gpu.h"

namespace aftermath::python {
namespace {

class PlannedCall {
 public:
  PlannedCall(std::string_view name, const nb::dict& inputs, const nb::dict& parameters, const LimitsByName& limits,
              std::optional<int> gpu)
      : gpu_(gpu),
        arguments_(FindOperator(name), inputs, parameters, gpu),
        call_(name, arguments_.get(), gpu ? Device::kCuda : Device::kCpu, ToLimits(limits)) {}

  [[nodiscard]] nb::dict outputs() const {
    nb::dict outputs;
    for (const auto& [name, dtype, shape] : call_.outputs())
      outputs[nb::cast(name)] = nb::make_tuple(Name(dtype), ToTuple(shape));
    return outputs;
  }

  [[nodiscard]] size_t workspace_bytes() const { return call_.workspace_bytes(); }

  void Enqueue(const std::vector<uintptr_t>& addresses, uintptr_t status, uintptr_t workspace, uintptr_t stream) const {
    std::vector<void*> outputs(addresses.size());
    std::ranges::transform(addresses, outputs.begin(), FromAddress<void>);
    std::optional<ScopedGpu> current;
    if (gpu_) current.emplace(*gpu_);
    Interruption interruption(std::nullopt);
    call_.Enqueue(outputs, FromAddress<Status>(status), FromAddress<void>(workspace), FromAddress<CUstream_st>(stream),
                  interruption.checkpoint());
  }

 private:
  std::optional<int> gpu_;
  CallArguments arguments_;
  FixedSizeCall call_;
};

}  // namespace

void BindFixedSize(nb::module_& module) {
  using nb::arg;
  nb::class_<PlannedCall>(module, "FixedSizeCall")
      .def(nb::init<std::string_view, const nb::dict&, const nb::dict&, const LimitsByName&, std::optional<int>>(),
           arg("op"), arg("inputs"), arg("parameters"), arg("limits"), arg("gpu").none())
      .def_prop_ro("outputs", &PlannedCall::outputs)
      .def_prop_ro("workspace_bytes", &PlannedCall::workspace_bytes)
      .def("enqueue", &PlannedCall::Enqueue, nb::call_guard<nb::gil_scoped_release>());
}

}  // namespace aftermath::python
