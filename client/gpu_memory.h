// A caller's GPU memory, reached through CUDA's driver. Not part of the library's interface.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>

namespace aftermath::client {

// A process that has GPU memory has loaded the driver, so the library need not link to it.
class GpuMemory {
 public:
  // Throws unless the memory lies in an allocation on the calling thread's GPU.
  explicit GpuMemory(std::span<std::byte> memory);

  // The CUDA IPC handle of the whole allocation, or nothing if the GPU or the allocation's kind allows none.
  [[nodiscard]] const std::optional<std::string>& handle() const { return handle_; }
  // Where the memory starts in its allocation. A framework's tensor is usually a part of one.
  [[nodiscard]] size_t offset() const { return offset_; }

  // Each copies between the host and the start of the memory, on any thread, and returns when that is complete.
  void CopyTo(std::span<std::byte> host) const;
  void CopyFrom(std::span<const std::byte> host) const;

 private:
  std::byte* address_;
  void* context_ = nullptr;
  std::optional<std::string> handle_;
  size_t offset_ = 0;
};

}  // namespace aftermath::client
