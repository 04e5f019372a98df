#include "kernels/core/fail.h"

#include <algorithm>
#include <string>

#if AFTERMATH_CUDA
#include "kernels/core/cuda_check.h"
#endif

namespace aftermath {

Error WithRemedy(const Error& error, std::string_view setting, char separator) {
  if (!error.limit()) return error;
  std::string name(Name(*error.limit()));
  std::ranges::replace(name, '_', separator);
  return Exhausted("{}; {} raises it", error.what(), fmt::format(fmt::runtime(setting), name));
}

#if AFTERMATH_CUDA
void ThrowCudaError(cudaError_t error) {
  cudaGetLastError();  // Or the next launch would report an error that is not its own.
  throw Error(ErrorCode::kDeviceFailure, fmt::format("CUDA: {}", cudaGetErrorString(error)));
}
#endif

}  // namespace aftermath
