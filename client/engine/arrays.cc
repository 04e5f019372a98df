#include "client/engine/arrays.h"

#include <algorithm>
#include <array>
#include <memory>
#include <vector>

#include "kernels/core/fail.h"
#include "kernels/runtime/gpu.h"
#include "kernels/runtime/memory.h"

namespace aftermath::python {
namespace {

using Code = nb::dlpack::dtype_code;

struct TypeNames {
  DType dtype;
  Code dlpack;
  const char* numpy;
};

constexpr std::array<TypeNames, 9> kTypes = {{{DType::kFp32, Code::Float, "float32"},
                                              {DType::kFp16, Code::Float, "float16"},
                                              {DType::kBf16, Code::Bfloat, "int16"},
                                              {DType::kUint8, Code::UInt, "uint8"},
                                              {DType::kUint16, Code::UInt, "uint16"},
                                              {DType::kInt32, Code::Int, "int32"},
                                              {DType::kInt64, Code::Int, "int64"},
                                              {DType::kBool, Code::Bool, "bool"},
                                              {DType::kInt8, Code::Int, "int8"}}};

size_t RowOf(DType dtype) { return std::ranges::find(kTypes, dtype, &TypeNames::dtype) - kTypes.begin(); }

nb::dlpack::dtype ToDlpack(const TypeNames& type) {
  return {static_cast<uint8_t>(type.dlpack), static_cast<uint8_t>(8 * SizeOf(type.dtype)), 1};
}

std::optional<Device> LocationOf(int type) {
  if (type == nb::device::cpu::value || type == nb::device::cuda_host::value) return Device::kCpu;
  if (type == nb::device::cuda::value || type == nb::device::cuda_managed::value) return Device::kCuda;
  return std::nullopt;
}

// Its handles are never released, since the interpreter is gone by the time that statics are destroyed.
struct Numpy {
  Numpy() {
    const nb::module_ numpy = nb::module_::import_("numpy");
    array_type = nb::object(numpy.attr("ndarray")).release();
    empty = nb::object(numpy.attr("empty")).release();
    for (size_t i = 0; i < kTypes.size(); ++i) dtypes.at(i) = numpy.attr("dtype")(kTypes.at(i).numpy).release();
  }

  nb::handle array_type;
  nb::handle empty;
  std::array<nb::handle, kTypes.size()> dtypes;
};

// The GIL guards the pointer. A static's own guard could deadlock with it, since an import may release the GIL.
const Numpy& TheNumpy() {
  static const Numpy* numpy = nullptr;
  if (numpy == nullptr) numpy = new Numpy();
  return *numpy;
}

}  // namespace

std::optional<TensorView> ImportArray(nb::handle value, ImportedArray& imported) {
  nb::ndarray<nb::ro, nb::c_contig> contiguous;
  if (!nb::try_cast(value, contiguous, /*convert=*/false)) return std::nullopt;
  imported = ImportedArray(contiguous);
  const auto* type = std::ranges::find(kTypes, imported.dtype(), ToDlpack);
  const std::optional<Device> location = LocationOf(imported.device_type());
  if (type == kTypes.end() || !location) return std::nullopt;
  return TensorView{type->dtype, Shape(std::span(imported.shape_ptr(), imported.ndim())), imported.data(), *location};
}

std::optional<Device> LocationIfImportable(const nb::dlpack::dltensor& tensor) {
  if (std::ranges::find(kTypes, tensor.dtype, ToDlpack) == kTypes.end()) return std::nullopt;
  int64_t stride = 1;
  for (int axis = tensor.ndim - 1; axis >= 0 && tensor.strides != nullptr; --axis) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != stride) return std::nullopt;
    stride *= tensor.shape[axis];
  }
  return LocationOf(tensor.device.device_type);
}

bool IsNumpyArray(nb::handle value) { return value.type().is(TheNumpy().array_type); }

DType DTypeNamed(std::string_view name) {
  const auto* found = std::ranges::find(kTypes, name, [](const TypeNames& type) { return Name(type.dtype); });
  if (found == kTypes.end()) throw Invalid("there is no dtype named {:.64}", name);
  return found->dtype;
}

nb::tuple ToTuple(const Shape& shape) {
  auto sizes = nb::steal<nb::tuple>(PyTuple_New(shape.rank()));
  if (!sizes.is_valid()) throw nb::python_error();
  for (int axis = 0; axis < shape.rank(); ++axis)
    PyTuple_SetItem(sizes.ptr(), axis, nb::int_(shape[axis]).release().ptr());
  return sizes;
}

NewArray EmptyNumpyArray(DType dtype, const Shape& shape) {
  nb::object array = TheNumpy().empty(ToTuple(shape), TheNumpy().dtypes.at(RowOf(dtype)));
  // A read-only import is the quicker one.
  void* data = shape.elements() == 0 ? nullptr : const_cast<void*>(nb::cast<ImportedArray>(array).data());
  return {std::move(array), data};
}

NewArray EmptyGpuArray(int gpu, DType dtype, const Shape& shape) {
  const ScopedGpu current(gpu);
  auto memory = std::make_unique<Memory>(Memory::OnGpu(std::max<size_t>(TensorView{dtype, shape}.bytes(), 1)));
  void* data = memory->data();
  const nb::capsule owner(memory.release(), [](void* block) noexcept { delete static_cast<Memory*>(block); });
  const std::vector<size_t> sizes(shape.sizes().begin(), shape.sizes().end());
  return {nb::cast(nb::ndarray<nb::array_api>(data, sizes.size(), sizes.data(), owner, nullptr,
                                              ToDlpack(kTypes.at(RowOf(dtype))), nb::device::cuda::value, gpu)),
          data};
}

}  // namespace aftermath::python
