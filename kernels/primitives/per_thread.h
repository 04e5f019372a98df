// Scratch memory for each thread of a CpuContext.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/core/workspace.h"

namespace aftermath {

// `Scratch(Carver&, const Problem&)` describes one thread's arrays.
template <class Scratch, class Problem>
class PerThread {
 public:
  PerThread(Carver& carver, const Problem& problem, int64_t threads) : problem_(problem) {
    Carver measure;
    const Scratch scratch(measure, problem);
    bytes_ = static_cast<int64_t>(measure.bytes());
    memory_ = carver.Take<std::byte>(Product({threads, bytes_}));
  }

  Scratch operator[](int thread) const {
    Carver carver(memory_ + thread * bytes_);
    return {carver, problem_};
  }

 private:
  const Problem& problem_;
  int64_t bytes_;
  std::byte* memory_;
};

}  // namespace aftermath
