#pragma once

#include <chrono>
#include <vector>

#include "client/request.h"
#include "kernels/runtime/stream.h"

namespace aftermath::bench {

// Stands for a caller's model: it occupies the GPU for a fixed time, and then writes the request's inputs.
class Model {
 public:
  // It writes again what the request's inputs in shared GPU memory hold.
  Model(const client::Request& request, std::chrono::microseconds duration);

  // Returns when the inputs are written.
  void Run() const;

 private:
  struct Output {
    client::Tensor input;
    Memory values;
  };

  std::chrono::microseconds duration_;
  CudaStream stream_;
  std::vector<Output> outputs_;
};

}  // namespace aftermath::bench
