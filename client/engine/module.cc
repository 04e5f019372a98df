// The module itself: errors, limits, presets, and the operators' descriptions.
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <array>
#include <utility>

#include "client/engine/bindings.h"
#include "client/engine/call_arguments.h"
#include "kernels/core/fail.h"
#include "kernels/core/tuning.h"
#include "kernels/runtime/cpu_count.h"
#include "kernels/runtime/gpu.h"
#include "kernels/runtime/parameters.h"
#include "kernels/runtime/presets.h"

namespace aftermath::python {
namespace {

constexpr std::array<std::pair<Limit, int64_t Limits::*>, 5> kLimits = {{{Limit::kRequestBytes, &Limits::request_bytes},
                                                                         {Limit::kImages, &Limits::images},
                                                                         {Limit::kIouTests, &Limits::iou_tests},
                                                                         {Limit::kSamples, &Limits::samples},
                                                                         {Limit::kCenterTests, &Limits::center_tests}}};

// The name of the gRPC status that a server would give.
const char* StatusName(ErrorCode code) {
  switch (code) {
    case ErrorCode::kInvalidArgument:
      return "INVALID_ARGUMENT";
    case ErrorCode::kResourceExhausted:
      return "RESOURCE_EXHAUSTED";
    case ErrorCode::kDeadlineExceeded:
      return "DEADLINE_EXCEEDED";
    default:
      return "INTERNAL";
  }
}

void RaiseInPython(const std::exception_ptr& failure, void* /*payload*/) {
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    // A message may have cut a caller's text in the middle of a character.
    const nb::object message =
        nb::bytes(WithRemedy(error, "Engine's max_{}").what()).attr("decode")("utf-8", "replace");
    const nb::object raised =
        nb::module_::import_("aftermath.errors").attr("from_status")(StatusName(error.code()), message);
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

LimitsByName DefaultLimits() {
  LimitsByName values;
  for (const auto& [limit, member] : kLimits) values.emplace(Name(limit), Limits().*member);
  return values;
}

nb::dict DescribeOperators() {
  constexpr std::array kKindNames = {"input", "bool", "int", "float", "choice", "ints", "floats", "output"};
  nb::dict operators;
  for (const Operator& op : Operators()) {
    nb::list fields;
    for (const Field* field : op.schema->fields()) {
      fields.append(nb::make_tuple(field->name, kKindNames.at(static_cast<size_t>(field->kind))));
      if (!field->level_names.empty()) fields.append(nb::make_tuple(std::string(field->name) + "_levels", "levels"));
    }
    operators[nb::cast(op.name)] = fields;
  }
  return operators;
}

nb::dict ReadPresetsFile(const std::string& path, const LimitsByName& limits) {
  nb::dict presets;
  for (const Preset& preset : ReadPresets(path, ToLimits(limits))) {
    nb::dict values;
    nb::dict texts;
    for (const auto& [name, value] : preset.values) {
      values[name.c_str()] = ToPython(value);
      texts[name.c_str()] = FormatParameter(value);
    }
    presets[preset.name.c_str()] = nb::make_tuple(preset.op->name, values, texts);
  }
  return presets;
}

}  // namespace

Limits ToLimits(const LimitsByName& values) {
  Limits limits;
  for (const auto& [limit, member] : kLimits) {
    const auto found = values.find(std::string(Name(limit)));
    if (found == values.end()) continue;
    // Sizes saturate there, and a limit must stay below them.
    constexpr int64_t kHighest = kSaturatedSize / 16;
    if (found->second < 1 || found->second > kHighest) {
      throw Invalid("max_{}: got {}; expected 1 to {}", Name(limit), found->second, kHighest);
    }
    limits.*member = found->second;
  }
  return limits;
}

}  // namespace aftermath::python

NB_MODULE(_core, module) {
  namespace python = aftermath::python;
  nanobind::register_exception_translator(python::RaiseInPython);
  module.attr("version") = AFTERMATH_VERSION;
  module.def("default_limits", python::DefaultLimits);
  module.def("describe_operators", python::DescribeOperators);
  module.def("read_presets", python::ReadPresetsFile);
  module.def("usable_cpus", [] { return aftermath::UsableCpus(); });
  module.def("open_gpu", [](int ordinal) { return aftermath::OpenGpu(ordinal).name; });
  nanobind::class_<aftermath::TuningOverride>(module, "TuningOverride")
      .def(nanobind::init<std::string_view, int64_t>());
  python::BindEngine(module);
  python::BindFixedSize(module);
  python::BindPlacement(module);
}
