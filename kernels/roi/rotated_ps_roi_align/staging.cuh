// Copying planes to shared memory. From sm_90 the copy engine does it, and the threads are free until they need them.
#pragma once

#include <cstdint>

#include "kernels/core/launch.cuh"

// A bulk copy into the block's own shared memory (.shared::cta) needs CUDA 12.8. Older toolkits have only the form for
// a cluster's, which on sm_120 becomes a call into the driver, even when it comes from the PTX of an sm_90 build.
#if __CUDA_ARCH__ >= 900 && CUDART_VERSION >= 12080
#define AFTERMATH_BULK_COPY 1
#else
#define AFTERMATH_BULK_COPY 0
#endif

namespace aftermath::rotated_ps_roi_align {

inline constexpr int kCopyBytes = 16;

// Every thread of the block calls Start, and after a barrier Await, and then passes another barrier before it reads.
template <class T>
class Staging {
 public:
  __device__ Staging(int planes, int pixels, bool bulk) : planes_(planes), pixels_(pixels), bulk_(bulk) {}

  // The planes follow each other in `from`. In `to` they lie `stride` apart, the even ones first.
  __device__ void Start(const T* from, T* to, int stride) const {
    if (!aligned()) return Copy(from, to, pixels_, stride);
#if AFTERMATH_BULK_COPY
    if (bulk_) return StartBulkCopy(from, to, stride);
#endif
    Copy(reinterpret_cast<const uint4*>(from), reinterpret_cast<uint4*>(to), pixels_ / kVector, stride / kVector);
  }

  __device__ void Await() const {
#if AFTERMATH_BULK_COPY
    for (int done = aligned() && bulk_ ? 0 : 1; done == 0;) {
      asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.s32 %0, 1, 0, p; }"
                   : "=r"(done)
                   : "r"(Arrival())
                   : "memory");
    }
#endif
  }

 private:
  static constexpr int kVector = kCopyBytes / sizeof(T);

  [[nodiscard]] __device__ bool aligned() const { return pixels_ % kVector == 0 && pixels_ > 0; }

  [[nodiscard]] __device__ int Place(int plane) const { return plane / 2 + plane % 2 * CeilDiv(planes_, 2); }

  template <class Unit>
  __device__ void Copy(const Unit* from, Unit* to, int length, int stride) const {
    for (int i = static_cast<int>(threadIdx.x); i < length; i += static_cast<int>(blockDim.x)) {
#pragma unroll 4
      for (int plane = 0; plane < planes_; ++plane) to[Place(plane) * stride + i] = from[plane * length + i];
    }
  }

#if AFTERMATH_BULK_COPY
  // One thread asks for every plane. The copies count their bytes off at an mbarrier, on which Await spins.
  __device__ void StartBulkCopy(const T* from, T* to, int stride) const {
    if (threadIdx.x != 0) return;
    const int bytes = pixels_ * static_cast<int>(sizeof(T));
    asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async.shared::cta;" ::"r"(Arrival()) : "memory");
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(Arrival()), "r"(planes_ * bytes) : "memory");
#pragma unroll 1
    for (int plane = 0; plane < planes_; ++plane) {
      asm volatile("cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                       SharedAddress(to + Place(plane) * stride)),
                   "l"(from + plane * pixels_), "r"(bytes), "r"(Arrival())
                   : "memory");
    }
  }

  __device__ static unsigned SharedAddress(const void* pointer) {
    return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
  }

  __device__ static unsigned Arrival() {
    __shared__ uint64_t barrier;
    return SharedAddress(&barrier);
  }
#endif

  int planes_;
  int pixels_;
  bool bulk_;
};

}  // namespace aftermath::rotated_ps_roi_align
