// The C interface that aftermath_bench/library.py calls. A function returns null, or the message of its error.
#include <algorithm>
#include <exception>
#include <list>
#include <string>

#include "bench/native/request.h"
#include "kernels/core/tuning.h"

#define AFTERMATH_EXPORT extern "C" __attribute__((visibility("default"))) const char*

namespace aftermath::bench {
namespace {

struct Array {
  const char* name;
  int64_t dtype;
  int64_t rank;
  int64_t shape[Shape::kMaxRank];
  const void* data;
};

std::list<TuningOverride> overrides;

template <class Work>
const char* Guarded(const Work& work) {
  thread_local std::string message;
  try {
    work();
    return nullptr;
  } catch (const std::exception& error) {
    return (message = error.what()).c_str();
  }
}

const char* Set(Request* request, const char* name, const Parameter& value) {
  return Guarded([&] { request->Set(name, value); });
}

}  // namespace

AFTERMATH_EXPORT AftermathOpenGpu(const char** name) {
  static std::string gpu;
  return Guarded([&] {
    *name = (gpu = OpenGpu(0).name).c_str();
    PreferSmallFetches();
  });
}

AFTERMATH_EXPORT AftermathTune(const char* name, int64_t value) {
  return Guarded([&] { overrides.emplace_back(name, value); });
}

AFTERMATH_EXPORT AftermathUntune() {
  return Guarded([] { overrides.clear(); });
}

AFTERMATH_EXPORT AftermathNew(const char* name, bool on_gpu, int threads, Request** request) {
  return Guarded([&] { *request = new Request(name, {on_gpu ? Device::kCuda : Device::kCpu, {}, threads}); });
}

AFTERMATH_EXPORT AftermathDelete(Request* request) {
  return Guarded([&] { delete request; });
}

AFTERMATH_EXPORT AftermathSetBool(Request* request, const char* name, bool value) { return Set(request, name, value); }

AFTERMATH_EXPORT AftermathSetInt(Request* request, const char* name, int64_t value) {
  return Set(request, name, value);
}

AFTERMATH_EXPORT AftermathSetFloat(Request* request, const char* name, double value) {
  return Set(request, name, value);
}

AFTERMATH_EXPORT AftermathSetName(Request* request, const char* name, const char* value) {
  return Set(request, name, std::string(value));
}

AFTERMATH_EXPORT AftermathSetInts(Request* request, const char* name, const int64_t* values, int count) {
  return Set(request, name, std::vector(values, values + count));
}

AFTERMATH_EXPORT AftermathSetFloats(Request* request, const char* name, const double* values, int count) {
  return Set(request, name, std::vector(values, values + count));
}

AFTERMATH_EXPORT AftermathSetInput(Request* request, const Array* array) {
  return Guarded([&] {
    const Shape shape(std::span(array->shape, array->rank));
    request->SetInput(array->name, {static_cast<DType>(array->dtype), shape, array->data});
  });
}

AFTERMATH_EXPORT AftermathRun(Request* request, void (*receive)(const Array*)) {
  return Guarded([&] {
    for (const Result& result : request->Run()) {
      const std::string name(result.name);
      Array array{name.c_str(), static_cast<int64_t>(result.dtype), result.shape.rank(), {}, result.data};
      std::ranges::copy(result.shape.sizes(), array.shape);
      receive(&array);
    }
  });
}

AFTERMATH_EXPORT AftermathTimeOnCpu(Request* request, double* microseconds) {
  return Guarded([&] { *microseconds = request->TimeOnCpu(); });
}

#if AFTERMATH_CUDA

namespace {

const Stopwatch& TheStopwatch() {
  static const Stopwatch stopwatch;
  return stopwatch;
}

}  // namespace

AFTERMATH_EXPORT AftermathTimeOnGpu(Request* request, double* microseconds) {
  return Guarded([&] { *microseconds = request->TimeOnGpu(TheStopwatch()); });
}

AFTERMATH_EXPORT AftermathTimeRead(size_t bytes, double* microseconds) {
  return Guarded([&] { *microseconds = TheStopwatch().TimeRead(bytes); });
}

// These two time the peers, which work on the default stream.
AFTERMATH_EXPORT AftermathStart() {
  return Guarded([] { TheStopwatch().Start(nullptr); });
}

AFTERMATH_EXPORT AftermathStop(double* microseconds) {
  return Guarded([&] {
    TheStopwatch().Stop(nullptr);
    *microseconds = TheStopwatch().Microseconds();
  });
}

#endif

}  // namespace aftermath::bench
