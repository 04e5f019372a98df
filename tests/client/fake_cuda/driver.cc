// Stands in for libcuda.so.1, with "GPU memory" that is the host's. Memory whose first byte is 1 can be exported.
#include <cstddef>
#include <cstring>

namespace {

constexpr int kInvalidContext = 201;
constexpr int kNotSupported = 801;

using DevicePointer = unsigned long long;

// NOLINTNEXTLINE(performance-no-int-to-ptr): CUDA passes addresses as integers.
char* At(DevicePointer address) { return reinterpret_cast<char*>(address); }

int the_context = 0;
thread_local int pushed_contexts = 0;

int Copy(void* to, const void* from, size_t bytes) {
  if (pushed_contexts == 0) return kInvalidContext;
  std::memcpy(to, from, bytes);
  return 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are CUDA's.
#pragma GCC visibility push(default)
extern "C" {

int cuCtxGetCurrent(void** context) {
  *context = &the_context;
  return 0;
}

int cuCtxPushCurrent_v2(void* context) {
  ++pushed_contexts;
  return context == &the_context ? 0 : kInvalidContext;
}

int cuCtxPopCurrent_v2(void** /*context*/) {
  --pushed_contexts;
  return 0;
}

int cuMemGetAddressRange_v2(DevicePointer* base, size_t* /*bytes*/, DevicePointer address) {
  *base = address;
  return 0;
}

int cuIpcGetMemHandle(void* /*handle*/, DevicePointer address) { return *At(address) == 1 ? 0 : kNotSupported; }
int cuMemcpyDtoH_v2(void* to, DevicePointer from, size_t bytes) { return Copy(to, At(from), bytes); }
int cuMemcpyHtoD_v2(DevicePointer to, const void* from, size_t bytes) { return Copy(At(to), from, bytes); }
int cuStreamSynchronize(void* /*stream*/) { return 0; }
}
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)
