// Limits of the hardware that the RoI kernels plan with.
#pragma once

namespace aftermath::roi {

// The most blocks along y or z.
inline constexpr int kMaxGridSide = 65535;

// The threads that a multiprocessor of a data-centre card holds at once. Other cards hold at least half as many.
inline constexpr int kResidentThreads = 2048;

// For __launch_bounds__, which must not ask for more than the architecture that is being compiled holds.
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
inline constexpr int kCompiledResidentThreads = kResidentThreads;
#else
inline constexpr int kCompiledResidentThreads = kResidentThreads / 2;
#endif

}  // namespace aftermath::roi
