#include "bench/calls/model.h"

#include <utility>

#include "bench/calls/occupy.h"

namespace aftermath::bench {

Model::Model(const client::Request& request, std::chrono::microseconds duration) : duration_(duration) {
  for (const auto& [name, value] : request.values()) {
    const auto* input = std::get_if<client::Tensor>(&value);
    if (input == nullptr || !input->region()) continue;
    Memory values = Memory::OnGpu(input->bytes().size());
    stream_.Copy(values.data(), input->bytes().data(), input->bytes().size());
    outputs_.push_back({*input, std::move(values)});
  }
  stream_.Wait();
}

void Model::Run() const {
  if constexpr (kCudaBuild) Occupy(stream_.context(), duration_.count());
  for (const auto& [input, values] : outputs_) {
    stream_.Copy(const_cast<std::byte*>(input.bytes().data()), values.data(), input.bytes().size());
  }
  stream_.Wait();
}

}  // namespace aftermath::bench
