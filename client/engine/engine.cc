// The form that waits for its answer.
#include "kernels/runtime/engine.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "client/engine/bindings.h"
#include "client/engine/call_arguments.h"
#include "client/engine/interruption.h"

namespace aftermath::python {
namespace {

nb::str ToStr(std::string_view text) { return nb::str(text.data(), text.size()); }

NewArray Allocate(const Output& output, nb::handle empty) {
  if (empty.is_none()) return EmptyNumpyArray(output.dtype, output.capacity);
  const auto [array, address] =
      nb::cast<std::pair<nb::object, uintptr_t>>(empty(Name(output.dtype), ToTuple(output.capacity)));
  return {array, FromAddress<void>(address)};
}

nb::dict Run(Engine& engine, std::string_view name, const nb::dict& inputs, const nb::dict& parameters,
             std::optional<double> timeout, std::optional<int> gpu, uintptr_t stream, nb::handle empty,
             nb::handle on_enqueued) {
  const Operator& op = FindOperator(name);
  const CallArguments arguments(op, inputs, parameters, gpu);
  Interruption interruption(timeout);
  Engine::Request request{op, arguments.get(), {}, interruption.checkpoint(), {}};
  if (gpu) request.gpu = {*gpu, FromAddress<CUstream_st>(stream)};
  nb::dict outputs;
  if (!gpu || !empty.is_none()) {
    request.allocate_dense = [&](const Output& output) {
      const nb::gil_scoped_acquire gil;
      const NewArray made = Allocate(output, empty);
      outputs[ToStr(output.name)] = made.array;
      return made.data;
    };
  }
  if (!on_enqueued.is_none()) {
    request.on_enqueued = [&] {
      const nb::gil_scoped_acquire gil;
      on_enqueued();
    };
  }

  const Engine::Answer answer = [&] {
    const nb::gil_scoped_release no_gil;
    return engine.Run(request);
  }();
  for (const Result& result : answer.results()) {
    const nb::str key = ToStr(result.name);
    if (outputs.contains(key)) continue;
    const NewArray made = EmptyNumpyArray(result.dtype, result.shape);
    if (made.data != nullptr) std::memcpy(made.data, result.data, result.bytes());
    outputs[key] = made.array;
  }
  return outputs;
}

}  // namespace

void BindEngine(nb::module_& module) {
  using nb::arg;
  nb::class_<Engine>(module, "Engine")
      .def(
          "__init__",
          [](Engine* engine, const LimitsByName& limits, int threads, size_t retained_bytes) {
            new (engine) Engine({ToLimits(limits), threads, retained_bytes});
          },
          arg("limits"), arg("threads"), arg("retained_bytes") = Engine::Options().retained_bytes)
      .def("run", Run, arg("op"), arg("inputs"), arg("parameters"), arg("timeout").none(), arg("gpu") = nb::none(),
           arg("stream") = 0, arg("empty") = nb::none(), arg("on_enqueued") = nb::none())
      .def("release_memory", &Engine::ReleaseMemory, nb::call_guard<nb::gil_scoped_release>());

  module.def("empty_on_gpu", [](int gpu, std::string_view dtype, const std::vector<int64_t>& shape) {
    const NewArray made = EmptyGpuArray(gpu, DTypeNamed(dtype), Shape(shape));
    return std::pair(made.array, reinterpret_cast<uintptr_t>(made.data));
  });
}

}  // namespace aftermath::python
