#include "bench/calls/sharing.h"

#include <algorithm>
#include <stdexcept>

#include "client/shrink.h"
#include "kernels/runtime/stream.h"

namespace aftermath::bench {
namespace {

client::Buffer Share(const client::Client& client, const client::Tensor& tensor, bool on_gpu) {
  if (!on_gpu) {
    const client::Buffer buffer = client.Allocate(tensor.dtype(), tensor.shape());
    std::ranges::copy(tensor.bytes(), buffer.mutable_bytes().begin());
    return buffer;
  }
  const CudaStream stream;
  const auto memory = std::make_shared<Memory>(Memory::OnGpu(tensor.bytes().size()));
  stream.Copy(memory->data(), tensor.bytes().data(), tensor.bytes().size());
  stream.Wait();
  return client.ShareGpuMemory(tensor.dtype(), tensor.shape(), memory->data(), memory);
}

}  // namespace

client::Request InSharedMemory(const client::Client& client, const client::Request& request, bool on_gpu) {
  client::Request shared = request;
  for (const auto& [name, value] : request.values()) {
    const auto* tensor = std::get_if<client::Tensor>(&value);
    if (tensor == nullptr || tensor->bytes().size() <= client::kTooSmallToShrink) continue;
    const client::Buffer buffer = Share(client, *tensor, on_gpu);
    if (!buffer.is_shared()) throw std::runtime_error(name + ": its memory cannot be shared with the server");
    shared.Set(name, buffer);
  }
  for (const auto& [name, tensor] : client.Call(shared)) {
    if (tensor.bytes().size() > client::kTooSmallToShrink) shared.SetOutput(name, Share(client, tensor, on_gpu));
  }
  return shared;
}

}  // namespace aftermath::bench
