// Memory that is registered with a server. Not part of the library's interface.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include "client/gpu_memory.h"

namespace aftermath::client {

class Connection;
class StreamingCall;
struct Deadline;

// The server keeps a region for as long as the call that registered it stays open, so a crash leaks nothing.
//
// Memory that cannot be shared, because /dev/shm is full or the GPU's memory cannot be exported or opened, stays
// usable: its tensors travel in the messages.
class Region {
 public:
  static std::shared_ptr<Region> OnHost(std::shared_ptr<const Connection> connection, size_t bytes,
                                        const Deadline& deadline);
  static std::shared_ptr<Region> OnGpu(std::shared_ptr<const Connection> connection, std::span<std::byte> memory,
                                       std::shared_ptr<const void> owner, const Deadline& deadline);
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  // For GPU memory, it waits until the server has closed it.
  ~Region();

  // Each registration has a new one, so a request that the server starts late cannot reach the memory.
  [[nodiscard]] std::string name() const { return name_prefix_ + std::to_string(registrations_); }
  [[nodiscard]] std::span<std::byte> memory() const { return memory_; }
  // Nothing for host memory.
  [[nodiscard]] const std::optional<GpuMemory>& gpu() const { return gpu_; }
  [[nodiscard]] bool is_shared() const { return state_ == State::kShared; }
  // Whether it must be renewed before a request names it.
  [[nodiscard]] bool is_lost() const { return state_ == State::kLost; }

  // Registers the memory again if the server has dropped it. Returns whether that has ever been so, since another
  // thread may have noticed first.
  bool Renew(const Deadline& deadline);
  // For a region that a failed call may still write to. Renewing it then waits until that call has ended.
  void MarkLost();

 private:
  enum class State : uint8_t { kLost, kShared, kUnshareable };

  explicit Region(std::shared_ptr<const Connection> connection);

  // Each returns false if the memory cannot be shared.
  bool MoveToNewFile(const std::string& file);
  bool RegisterFile(const Deadline& deadline);
  bool RegisterGpuMemory(const GpuMemory& gpu, const Deadline& deadline);

  void Register(const Deadline& deadline);
  // Returns when the server has finished the requests that use the memory, and has closed it.
  void Unregister(const Deadline& deadline);

  std::shared_ptr<const Connection> connection_;
  std::string name_prefix_;
  std::atomic<int> registrations_ = 0;
  std::span<std::byte> memory_;
  std::shared_ptr<const void> owner_;
  std::optional<GpuMemory> gpu_;
  std::timed_mutex mutex_;
  std::atomic<State> state_ = State::kLost;
  bool ever_renewed_ = false;
  std::shared_ptr<StreamingCall> registration_;
};

}  // namespace aftermath::client
