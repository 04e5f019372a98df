// Intrinsics that nvcc has and Clang's CUDA headers lack, so that clang-tidy can read the kernels.
#pragma once

template <class T>
__device__ void __stcs(T* address, T value);
