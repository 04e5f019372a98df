// The file's owner can shrink it at any time, and touching a page that has gone raises SIGBUS. The handler here then
// puts blank memory in the mapping's place, so that the request runs to its end and is refused there.

#include "server/pipeline/regions/file_region.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstring>
#include <mutex>
#include <utility>

#include "kernels/core/fail.h"
#include "server/base/config.h"
#include "server/pipeline/regions/gpu_memory.h"

namespace aftermath::server {
namespace {

// What the signal handler may read. An entry is free while `start` is null, and matches nothing while `bytes` is zero.
struct Guard {
  std::atomic<std::byte*> start = nullptr;
  std::atomic<size_t> bytes = 0;
  std::atomic<bool> tripped = false;
};

std::array<Guard, kMaxRegions> guards;
struct sigaction previous_action;

void OnBusError(int signal, siginfo_t* info, void* /*context*/) {
  for (Guard& guard : guards) {
    std::byte* start = guard.start;
    const size_t bytes = guard.bytes;
    if (reinterpret_cast<uintptr_t>(info->si_addr) - reinterpret_cast<uintptr_t>(start) >= bytes) continue;
    if (start != guard.start) continue;  // The entry was reused meanwhile, so it is not the faulting region's.
    guard.tripped = true;
    if (mmap(start, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED)
      return;
  }
  sigaction(signal, &previous_action, nullptr);
  raise(signal);
}

Guard& Protect(std::span<std::byte> mapping) {
  static std::once_flag installed;
  std::call_once(installed, [] {
    struct sigaction action{};
    action.sa_sigaction = OnBusError;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGBUS, &action, &previous_action);
  });
  for (Guard& guard : guards) {
    std::byte* free = nullptr;
    if (!guard.start.compare_exchange_strong(free, mapping.data())) continue;
    guard.tripped = false;
    guard.bytes = mapping.size();
    return guard;
  }
  throw Exhausted("{} files are mapped, which is the most that --max-regions can allow", kMaxRegions);
}

class FileRegion final : public Region {
 public:
  explicit FileRegion(int descriptor) : descriptor_(descriptor) {}

  ~FileRegion() override {
    pinned_.reset();
    if (guard_ != nullptr) {
      guard_->bytes = 0;
      guard_->start = nullptr;
    }
    if (!mapping_.empty()) munmap(mapping_.data(), mapping_.size());
    close(descriptor_);
  }

  // Negative unless it is a regular file.
  [[nodiscard]] int64_t FileSize() const {
    struct stat file{};
    return fstat(descriptor_, &file) == 0 && S_ISREG(file.st_mode) ? file.st_size : -1;
  }

  void Map(ByteRange range, bool pin) {
    range_ = range;
    const size_t lead = range.offset % sysconf(_SC_PAGESIZE);
    void* start = mmap(nullptr, lead + range.size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, descriptor_,
                       static_cast<off_t>(range.offset - lead));
    if (start == MAP_FAILED) throw Invalid("file: cannot be mapped: {}", std::strerror(errno));
    mapping_ = {static_cast<std::byte*>(start), lead + range.size};
    guard_ = &Protect(mapping_);
    if (pin) pinned_ = TryToPin(mapping_);
  }

  [[nodiscard]] Device location() const override { return Device::kCpu; }
  [[nodiscard]] std::span<std::byte> bytes() const override { return mapping_.last(range_.size); }

  [[nodiscard]] bool IsIntact() const override {
    // Pinned pages that were cut off raise no signal, and stay cut off if the file grows again.
    if (std::cmp_less(FileSize(), range_.offset + range_.size)) guard_->tripped = true;
    return !guard_->tripped;
  }

 private:
  int descriptor_;
  ByteRange range_;
  std::span<std::byte> mapping_;
  Guard* guard_ = nullptr;
  std::shared_ptr<void> pinned_;
};

}  // namespace

std::unique_ptr<Region> MapFile(const std::string& folder, std::string name, ByteRange range, int64_t max_bytes,
                                bool pin) {
  if (name.starts_with(folder + '/')) name.erase(0, folder.size());
  if (name.starts_with('/')) name.erase(0, 1);
  const auto refusal = [&](std::string_view fault) {
    return Invalid("file: got {:?}, {}; expected a regular file directly inside {}", name.substr(0, NAME_MAX), fault,
                   folder);
  };
  if (name.find_first_of(std::string_view("/\0", 2)) != std::string::npos) throw refusal("which is a path");

  const int descriptor = open((folder + '/' + name).c_str(), O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
  if (descriptor < 0) throw refusal(fmt::format("which cannot be opened ({})", std::strerror(errno)));
  auto region = std::make_unique<FileRegion>(descriptor);
  const int64_t file_size = region->FileSize();
  if (file_size < 0) throw refusal("which is something else");
  range = range.Within(file_size, "file");
  if (range.size == 0) throw Invalid("file: the region would be empty; expected the file to be sized first");
  if (std::cmp_greater(range.size, max_bytes)) {
    throw Exhausted(
        "a region of {} bytes is past the {} that other regions leave of the limit; --max-region-bytes raises it",
        range.size, max_bytes);
  }
  region->Map(range, pin);
  return region;
}

}  // namespace aftermath::server
