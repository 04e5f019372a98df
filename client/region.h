// Memory that is registered with a server. Not part of the library's interface.
#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <span>
#include <string>

namespace aftermath::client {

class Connection;
class OpenCall;
struct Deadline;

// The server keeps a region for as long as the call that registered it stays open, so a crash leaks nothing.
class Region {
 public:
  static std::shared_ptr<Region> OnHost(std::shared_ptr<const Connection> connection, size_t bytes,
                                        const Deadline& deadline);
  static std::shared_ptr<Region> OnGpu(std::shared_ptr<const Connection> connection, std::span<std::byte> memory,
                                       std::shared_ptr<const void> owner, const Deadline& deadline);
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;
  ~Region();

  // The same on every server that the region is ever registered with.
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] std::span<std::byte> memory() const { return memory_; }
  [[nodiscard]] bool on_gpu() const { return !cuda_handle_.empty(); }

  // Registers the memory again if the server has dropped it. Returns whether that has ever been so, since another
  // thread may have noticed first.
  bool Renew(const Deadline& deadline);

 private:
  explicit Region(std::shared_ptr<const Connection> connection);

  void MapNewFile();
  void Register(const Deadline& deadline);

  std::shared_ptr<const Connection> connection_;
  std::string name_;
  std::span<std::byte> memory_;
  std::shared_ptr<const void> owner_;
  std::string cuda_handle_;
  size_t cuda_offset_ = 0;
  std::mutex mutex_;
  bool ever_renewed_ = false;
  std::unique_ptr<OpenCall> registration_;
};

}  // namespace aftermath::client
