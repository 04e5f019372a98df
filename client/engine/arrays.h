// Arrays between Python and the kernels, by DLPack.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <optional>
#include <string_view>

#include "kernels/core/tensor.h"

namespace aftermath::python {

namespace nb = nanobind;

// Keeps someone else's array alive.
using ImportedArray = nb::ndarray<nb::ro>;

// Nothing unless `value` is an array or a DLPack capsule in C order, of one of the API's types, on the host or a GPU.
std::optional<TensorView> ImportArray(nb::handle value, ImportedArray& imported);
// Where the tensor lies, if ImportArray would take it.
std::optional<Device> LocationIfImportable(const nb::dlpack::dltensor& tensor);
bool IsNumpyArray(nb::handle value);

// Takes the API's name for a type: "FP32".
DType DTypeNamed(std::string_view name);
nb::tuple ToTuple(const Shape& shape);

// An array that the kernels may write.
struct NewArray {
  nb::object array;
  void* data;
};

// NumPy has no BF16, so its bits are held as int16.
NewArray EmptyNumpyArray(DType dtype, const Shape& shape);
// An object with `__dlpack__`, for a framework whose own arrays cannot be written.
NewArray EmptyGpuArray(int gpu, DType dtype, const Shape& shape);

}  // namespace aftermath::python
