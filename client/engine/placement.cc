// Where a call runs, by DLPack's C exchange API: a table of functions on a tensor's type, as recent PyTorch has. It
// gives a tensor and its framework's current stream without running any Python.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include <optional>
#include <string_view>

#include "client/engine/arrays.h"
#include "client/engine/bindings.h"

namespace aftermath::python {
namespace {

constexpr const char* kTableCapsule = "dlpack_exchange_api";
constexpr const char* kTensorCapsule = "dltensor_versioned";

// DLPack fixes these layouts for a major version.
struct Version {
  uint32_t major;
  uint32_t minor;
};

struct ManagedTensor {
  Version version;
  void* context;
  void (*deleter)(ManagedTensor*);
  uint64_t flags;
  nb::dlpack::dltensor tensor;
};

// A function that does not return 0 has set a Python error.
struct ExchangeApi {
  Version version;
  const void* older_api;
  const void* allocate;
  int (*export_tensor)(void* object, ManagedTensor** tensor);
  const void* import_tensor;
  const void* borrow_tensor;
  int (*current_stream)(int32_t device_type, int32_t device, void** stream);
};

const ExchangeApi* ExchangeApiOf(nb::handle value) {
  const nb::object table = nb::getattr(value.type(), "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(table.ptr(), kTableCapsule) == 0) return nullptr;
  const auto* api = static_cast<const ExchangeApi*>(PyCapsule_GetPointer(table.ptr(), kTableCapsule));
  return api->version.major == nb::dlpack::major_version ? api : nullptr;
}

// Whoever takes the tensor out of its capsule renames that.
void DeleteIfUnused(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, kTensorCapsule) == 0) return;
  auto* managed = static_cast<ManagedTensor*>(PyCapsule_GetPointer(capsule, kTensorCapsule));
  if (managed->deleter != nullptr) managed->deleter(managed);
}

uintptr_t CurrentStream(const ExchangeApi& api, int gpu) {
  void* stream = nullptr;
  if (api.current_stream(nb::device::cuda::value, gpu, &stream) != 0) throw nb::python_error();
  return reinterpret_cast<uintptr_t>(stream);
}

// Any other input takes int8 only widened, which its framework must do.
bool NeedsWidening(const nb::dlpack::dltensor& tensor, nb::handle name, const nb::set& quantised_inputs) {
  if (tensor.dtype != nb::dtype<int8_t>()) return false;
  const auto text = nb::cast<std::string_view>(name);
  return !quantised_inputs.contains(text.substr(0, text.find('.')));
}

nb::object Place(const nb::dict& inputs, const nb::set& quantised_inputs) {
  const nb::dict exported;
  nb::handle first;
  const ExchangeApi* gpu_api = nullptr;
  std::optional<int> gpu;
  for (const auto [name, value] : inputs) {
    if (!first.is_valid()) first = value;
    if (IsNumpyArray(value) || PyList_CheckExact(value.ptr()) || PyTuple_CheckExact(value.ptr())) {
      exported[name] = value;
      continue;
    }
    const ExchangeApi* api = ExchangeApiOf(value);
    ManagedTensor* managed = nullptr;
    if (api == nullptr || api->export_tensor(value.ptr(), &managed) != 0) {
      PyErr_Clear();
      return nb::none();
    }
    const nb::object capsule = nb::steal(PyCapsule_New(managed, kTensorCapsule, DeleteIfUnused));
    if (!capsule.is_valid()) throw nb::python_error();
    const std::optional<Device> location = LocationIfImportable(managed->tensor);
    if (!location || NeedsWidening(managed->tensor, name, quantised_inputs)) return nb::none();
    if (location == Device::kCuda && gpu && api != gpu_api) return nb::none();
    if (location == Device::kCuda && !gpu) {
      gpu = managed->tensor.device.device_id;
      gpu_api = api;
      first = value;
    }
    exported[name] = capsule;
  }
  return nb::make_tuple(exported, gpu, gpu ? CurrentStream(*gpu_api, *gpu) : 0, first.is_valid() ? first : nb::none());
}

}  // namespace

void BindPlacement(nb::module_& module) { module.def("place", Place); }

}  // namespace aftermath::python
