// The parts of the module aftermath_engine._core, which aftermath_engine/_core.pyi describes.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <map>
#include <string>

#include "kernels/core/limits.h"

struct CUstream_st;

namespace aftermath::python {

// By the names of the members of Limits.
using LimitsByName = std::map<std::string, int64_t>;
Limits ToLimits(const LimitsByName& values);

// Python holds streams and device memory as integers.
template <class T>
T* FromAddress(uintptr_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

void BindEngine(nanobind::module_& module);
void BindFixedSize(nanobind::module_& module);
void BindPlacement(nanobind::module_& module);

}  // namespace aftermath::python
