#include "client/region.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <random>
#include <utility>

#include "aftermath/v1/transport.pb.h"
#include "client/connection.h"
#include "client/error.h"

namespace aftermath::client {
namespace {

std::string RandomName() {
  std::random_device random;
  return fmt::format("aftermath-{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

void CheckSystem(int error, size_t bytes) {
  if (error == 0) return;
  throw Error(Status::kResourceExhausted,
              fmt::format("cannot make {} bytes in /dev/shm: {}", bytes, std::strerror(error)));
}

// Calls CUDA's driver, which a process that has GPU memory has loaded, so that the library need not link to it.
template <class... Arguments>
void CallDriver(const char* name, Arguments... arguments) {
  const std::unique_ptr<void, int (*)(void*)> driver(dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), dlclose);
  if (!driver) throw Error(Status::kInvalidArgument, "cannot share GPU memory: this process does not use CUDA");
  if (const int result = reinterpret_cast<int (*)(Arguments...)>(dlsym(driver.get(), name))(arguments...)) {
    throw Error(
        Status::kInvalidArgument,
        fmt::format("cannot share GPU memory: {} gave error {}; expected memory from cudaMalloc, on the calling "
                    "thread's GPU",
                    name, result));
  }
}

}  // namespace

Region::Region(std::shared_ptr<const Connection> connection)
    : connection_(std::move(connection)), name_(RandomName()) {}

Region::~Region() = default;

std::shared_ptr<Region> Region::OnHost(std::shared_ptr<const Connection> connection, size_t bytes,
                                       const Deadline& deadline) {
  // Only addresses so far: Register maps a file over them.
  void* address = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  CheckSystem(address == MAP_FAILED ? errno : 0, bytes);
  std::shared_ptr<Region> region(new Region(std::move(connection)));
  region->owner_.reset(address, [bytes](void* mapped) { munmap(mapped, bytes); });
  region->memory_ = {static_cast<std::byte*>(address), bytes};
  region->Register(deadline);
  return region;
}

std::shared_ptr<Region> Region::OnGpu(std::shared_ptr<const Connection> connection, std::span<std::byte> memory,
                                      std::shared_ptr<const void> owner, const Deadline& deadline) {
  // A handle stands for a whole allocation, of which a framework's tensor is usually a part.
  std::byte* base = nullptr;
  size_t allocated = 0;
  std::array<char, 64> handle{};
  CallDriver("cuMemGetAddressRange_v2", &base, &allocated, memory.data());
  CallDriver("cuIpcGetMemHandle", &handle, base);

  std::shared_ptr<Region> region(new Region(std::move(connection)));
  region->owner_ = std::move(owner);
  region->memory_ = memory;
  region->cuda_handle_.assign(handle.begin(), handle.end());
  region->cuda_offset_ = memory.data() - base;
  region->Register(deadline);
  return region;
}

bool Region::Renew(const Deadline& deadline) {
  const std::scoped_lock lock(mutex_);
  if (registration_->HasEnded()) {
    Register(deadline);
    ever_renewed_ = true;
  }
  return ever_renewed_;
}

// A file loses its name once it is registered, so each registration moves the memory's contents to a new one.
void Region::MapNewFile() {
  constexpr mode_t kOwnerAndGroup = 0660;  // As the server's socket.
  const int descriptor = shm_open(name_.c_str(), O_RDWR | O_CREAT | O_EXCL, kOwnerAndGroup);
  CheckSystem(descriptor < 0 ? errno : 0, memory_.size());
  const std::unique_ptr<const int, void (*)(const int*)> closer(&descriptor, [](const int* open) { close(*open); });
  CheckSystem(fchmod(descriptor, kOwnerAndGroup) != 0 ? errno : 0, memory_.size());
  // Writing, unlike a store to a mapping, reports a full /dev/shm instead of raising SIGBUS.
  for (std::span<const std::byte> rest = memory_; !rest.empty();) {
    const ssize_t written = write(descriptor, rest.data(), rest.size());
    CheckSystem(written < 0 ? errno : 0, memory_.size());
    rest = rest.subspan(written);
  }
  const void* mapped = mmap(memory_.data(), memory_.size(), PROT_READ | PROT_WRITE,
                            MAP_SHARED | MAP_FIXED | MAP_POPULATE, descriptor, 0);
  CheckSystem(mapped == MAP_FAILED ? errno : 0, memory_.size());
}

void Region::Register(const Deadline& deadline) {
  v1::RegisterRegionRequest request;
  request.set_name(name_);
  request.set_size(memory_.size());
  std::unique_ptr<const char, int (*)(const char*)> unlinker(nullptr, shm_unlink);
  if (on_gpu()) {
    request.set_cuda_handle(cuda_handle_);
    request.set_offset(cuda_offset_);
  } else {
    unlinker.reset(name_.c_str());
    MapNewFile();
    request.set_file(name_);
  }
  const std::string path = PathOf("RegisterRegion");
  auto call = std::make_unique<OpenCall>(*connection_, path);
  v1::RegisterRegionResponse response;
  connection_->Check(call->Exchange({Serialise(request)}, /*is_last=*/true, deadline, response), path, deadline);
  registration_ = std::move(call);
}

}  // namespace aftermath::client
