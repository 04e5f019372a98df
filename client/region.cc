#include "client/region.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <random>
#include <utility>
#include <vector>

#include "aftermath/v1/transport.pb.h"
#include "client/connection.h"
#include "client/error.h"
#include "client/fork.h"

namespace aftermath::client {
namespace {

std::string RandomPrefix() {
  std::random_device random;
  return fmt::format("aftermath-{:08x}{:08x}{:08x}{:08x}-", random(), random(), random(), random());
}

void* Map(void* address, size_t bytes, int flags, int descriptor) {
  void* mapped = mmap(address, bytes, PROT_READ | PROT_WRITE, flags, descriptor, 0);
  if (mapped != MAP_FAILED) return mapped;
  throw Error(Status::kResourceExhausted, fmt::format("cannot map {} bytes: {}", bytes, std::strerror(errno)));
}

void KeepForGood(std::shared_ptr<const void> owner) {
  static std::mutex mutex;
  static auto* const kept = new std::vector<std::shared_ptr<const void>>;
  const std::scoped_lock lock(mutex);
  kept->push_back(std::move(owner));
}

// Returns the call, which the server answers once the region is ready.
std::shared_ptr<StreamingCall> OpenRegistration(const Connection& connection, const Region& region,
                                                v1::RegisterRegionRequest request, const Deadline& deadline) {
  request.set_name(region.name());
  request.set_size(region.memory().size());
  const std::string path = PathOf("RegisterRegion");
  std::shared_ptr<StreamingCall> call = connection.Open(path);
  v1::RegisterRegionResponse response;
  connection.Check(call->RoundTrip({Serialise(request)}, /*is_last=*/true, deadline, response), path, deadline);
  return call;
}

}  // namespace

Region::Region(std::shared_ptr<const Connection> connection)
    : connection_(std::move(connection)), name_prefix_(RandomPrefix()) {}

// CUDA does not allow freeing memory that another process has open.
Region::~Region() {
  if (!gpu_ || !registration_ || IsForkedFromGrpcUser() || !connection_->is_connected()) return;
  try {
    Unregister(Deadline(connection_->options().timeout));
  } catch (const Error& error) {
    // A server that does not answer may still use the memory. After any other failure it is gone.
    if (error.status() == Status::kDeadlineExceeded) KeepForGood(owner_);
  }
}

std::shared_ptr<Region> Region::OnHost(std::shared_ptr<const Connection> connection, size_t bytes,
                                       const Deadline& deadline) {
  // Private memory so far, with no pages yet. Registering maps a file over it.
  void* address = Map(nullptr, bytes, MAP_PRIVATE | MAP_ANONYMOUS, -1);
  std::shared_ptr<Region> region(new Region(std::move(connection)));
  region->owner_.reset(address, [bytes](void* mapped) { munmap(mapped, bytes); });
  region->memory_ = {static_cast<std::byte*>(address), bytes};
  region->Register(deadline);
  return region;
}

std::shared_ptr<Region> Region::OnGpu(std::shared_ptr<const Connection> connection, std::span<std::byte> memory,
                                      std::shared_ptr<const void> owner, const Deadline& deadline) {
  std::shared_ptr<Region> region(new Region(std::move(connection)));
  region->owner_ = std::move(owner);
  region->memory_ = memory;
  region->gpu_.emplace(memory);
  region->Register(deadline);
  return region;
}

bool Region::Renew(const Deadline& deadline) {
  const std::unique_lock lock(mutex_, deadline.end);
  if (!lock) connection_->Check({grpc::DEADLINE_EXCEEDED, ""}, PathOf("RegisterRegion"), deadline);
  if (is_lost() || (is_shared() && registration_->HasEnded())) {
    ever_renewed_ = true;
    Register(deadline);
  }
  return ever_renewed_;
}

void Region::MarkLost() {
  State shared = State::kShared;
  state_.compare_exchange_strong(shared, State::kLost);
}

void Region::Register(const Deadline& deadline) {
  state_ = State::kLost;  // It stays so if a step throws.
  if (registration_) Unregister(deadline);
  ++registrations_;
  const bool shared = gpu_ ? RegisterGpuMemory(*gpu_, deadline) : RegisterFile(deadline);
  state_ = shared ? State::kShared : State::kUnshareable;
}

// A file loses its name once it is registered, so each registration moves the memory's contents to a new one.
bool Region::MoveToNewFile(const std::string& file) {
  constexpr mode_t kOwnerAndGroup = 0660;  // As the server's socket.
  const int descriptor = shm_open(file.c_str(), O_RDWR | O_CREAT | O_EXCL, kOwnerAndGroup);
  if (descriptor < 0) return false;
  const std::unique_ptr<const int, void (*)(const int*)> closer(&descriptor, [](const int* open) { close(*open); });
  if (fchmod(descriptor, kOwnerAndGroup) != 0) return false;
  // Writing, unlike a store to a mapping, reports a full /dev/shm instead of raising SIGBUS.
  for (std::span<const std::byte> rest = memory_; !rest.empty();) {
    const ssize_t written = write(descriptor, rest.data(), rest.size());
    if (written < 0) return false;
    rest = rest.subspan(written);
  }
  Map(memory_.data(), memory_.size(), MAP_SHARED | MAP_FIXED | MAP_POPULATE, descriptor);
  return true;
}

bool Region::RegisterFile(const Deadline& deadline) {
  const std::string file = name();
  const std::unique_ptr<const char, int (*)(const char*)> unlinker(file.c_str(), shm_unlink);
  if (!MoveToNewFile(file)) return false;
  v1::RegisterRegionRequest request;
  request.set_file(file);
  registration_ = OpenRegistration(*connection_, *this, request, deadline);
  return true;
}

bool Region::RegisterGpuMemory(const GpuMemory& gpu, const Deadline& deadline) try {
  const std::optional<std::string>& handle = gpu.handle();
  if (!handle) return false;
  v1::RegisterRegionRequest request;
  request.set_cuda_handle(*handle);
  request.set_offset(gpu.offset());
  registration_ = OpenRegistration(*connection_, *this, request, deadline);
  return true;
} catch (const Error& error) {
  if (error.status() != Status::kInvalidArgument) throw;
  return false;  // The server has no GPU, or another one.
}

void Region::Unregister(const Deadline& deadline) {
  v1::UnregisterRegionRequest request;
  request.set_name(name());
  v1::UnregisterRegionResponse response;
  try {
    connection_->Call(PathOf("UnregisterRegion"), {Serialise(request)}, deadline, response);
  } catch (const Error& error) {
    if (error.status() != Status::kUnimplemented) throw;  // An older server lets go when the registration ends.
  }
  registration_.reset();
}

}  // namespace aftermath::client
