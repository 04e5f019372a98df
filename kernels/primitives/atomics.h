// Updates of a word, on either device. The three structs have the same members, so that code which fills a table is
// written once, as a template over how it shares that table.
#pragma once

#include <atomic>
#include <cstdint>

#include "kernels/primitives/bits.h"

namespace aftermath {

using Word64 = unsigned long long;  // The type that CUDA's atomics take.

// Plain updates, for memory that one thread has to itself.
struct NonAtomic {
  template <class T>
  static AFTERMATH_HD T Load(T& word) {
    return word;
  }

  // Stores `value` if the word is zero, and returns what it held.
  template <class T>
  static AFTERMATH_HD T StoreIfZero(T& word, T value) {
    const T held = word;
    if (held == 0) word = value;
    return held;
  }

  // Returns the sum.
  template <class T>
  static AFTERMATH_HD T Add(T& word, T value) {
    return word += value;
  }

  // Returns what the word held.
  static AFTERMATH_HD uint32_t Increment(uint32_t& word) { return word++; }

  template <class T>
  static AFTERMATH_HD void StoreMax(T& word, T value) {
    word = Max(word, value);
  }
};

// Atomic updates with relaxed ordering.
struct Atomic {
  template <class T>
  static AFTERMATH_HD T Load(T& word) {
#ifdef __CUDA_ARCH__
    return static_cast<volatile T&>(word);
#else
    return std::atomic_ref(word).load(std::memory_order_relaxed);
#endif
  }

  template <class T>
  static AFTERMATH_HD T StoreIfZero(T& word, T value) {
#ifdef __CUDA_ARCH__
    return atomicCAS(&word, T{0}, value);
#else
    T held = 0;
    std::atomic_ref(word).compare_exchange_strong(held, value, std::memory_order_relaxed);
    return held;
#endif
  }

  template <class T>
  static AFTERMATH_HD T Add(T& word, T value) {
#ifdef __CUDA_ARCH__
    return atomicAdd(&word, value) + value;
#else
    return std::atomic_ref(word).fetch_add(value, std::memory_order_relaxed) + value;
#endif
  }

  static AFTERMATH_HD uint32_t Increment(uint32_t& word) { return Add(word, 1U) - 1; }

  template <class T>
  static AFTERMATH_HD void StoreMax(T& word, T value) {
#ifdef __CUDA_ARCH__
    atomicMax(&word, value);
#else
    for (T held = Load(word);
         held < value && !std::atomic_ref(word).compare_exchange_weak(held, value, std::memory_order_relaxed);) {
    }
#endif
  }
};

// Atomic updates that read first, and skip the atomic if the word is already taken or already high enough. That suits
// words that seldom change, because a cache can serve the read.
struct ReadFirstAtomic : Atomic {
  template <class T>
  static AFTERMATH_HD T StoreIfZero(T& word, T value) {
    const T held = LoadCached(word);
    return held != 0 ? held : Atomic::StoreIfZero(word, value);
  }

  template <class T>
  static AFTERMATH_HD void StoreMax(T& word, T value) {
    if (LoadCached(word) < value) Atomic::StoreMax(word, value);
  }

#ifdef __CUDA_ARCH__
  // Lanes that increment the same word share one atomic.
  static __device__ __forceinline__ uint32_t Increment(uint32_t& word) {
    const unsigned lanes = __match_any_sync(__activemask(), reinterpret_cast<Word64>(&word));
    const int below = __popc(lanes & ((1U << threadIdx.x % warpSize) - 1));
    const uint32_t first = below == 0 ? atomicAdd(&word, __popc(lanes)) : 0;
    return __shfl_sync(lanes, first, LowestBit(lanes)) + below;
  }
#endif

  template <class T>
  static AFTERMATH_HD T LoadCached(T& word) {
#ifdef __CUDA_ARCH__
    return word;
#else
    return Load(word);
#endif
  }
};

}  // namespace aftermath
