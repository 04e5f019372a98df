#include "client/tensor.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "client/error.h"
#include "client/region.h"
#include "proto/wire/dtype.h"

namespace aftermath::client {
namespace {

constexpr wire::DataType OnWire(DType dtype) { return static_cast<wire::DataType>(dtype); }

static_assert(OnWire(DType::kFp32) == v1::Tensor::FP32 && OnWire(DType::kInt8) == v1::Tensor::DataType_MAX);

}  // namespace

std::string_view Name(DType dtype) { return v1::Tensor::DataType_Name(OnWire(dtype)); }
int SizeOf(DType dtype) { return wire::SizeOf(OnWire(dtype)); }
bool IsFloat(DType dtype) { return wire::IsFloat(OnWire(dtype)); }

std::string ToString(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ",")); }

size_t BytesOf(DType dtype, const Shape& shape) {
  int64_t bytes = std::ranges::count(shape, 0) > 0 ? 0 : SizeOf(dtype);
  if (std::ranges::any_of(shape,
                          [&](int64_t size) { return size < 0 || __builtin_mul_overflow(bytes, size, &bytes); })) {
    throw Error(Status::kInvalidArgument, fmt::format("no tensor has the shape {}", ToString(shape)));
  }
  return bytes;
}

Tensor::Tensor(DType dtype, Shape shape, std::span<const std::byte> bytes, std::shared_ptr<const void> owner)
    : dtype_(dtype), shape_(std::move(shape)), bytes_(bytes), owner_(std::move(owner)) {
  if (BytesOf(dtype, shape_) != bytes.size()) {
    throw Error(Status::kInvalidArgument, fmt::format("got {} bytes, which do not make a tensor of {} {}", bytes.size(),
                                                      Name(dtype), ToString(shape_)));
  }
  if (!owner_) {
    auto copy = std::make_shared<const std::vector<std::byte>>(bytes.begin(), bytes.end());
    bytes_ = *copy;
    owner_ = std::move(copy);
  }
}

Tensor::Tensor(DType dtype, const Shape& shape, std::shared_ptr<Region> region)
    : Tensor(dtype, shape, region->memory().first(std::min(BytesOf(dtype, shape), region->memory().size())), region) {
  region_ = std::move(region);
}

bool Tensor::is_shared() const { return region_ && region_->is_shared(); }

void Tensor::Expect(DType dtype) const {
  if (region_ && region_->gpu()) throw Error(Status::kInvalidArgument, "a tensor on the GPU cannot be read here");
  if (dtype == dtype_) return;
  throw Error(Status::kInvalidArgument, fmt::format("a tensor of {} cannot be read as {}", Name(dtype_), Name(dtype)));
}

}  // namespace aftermath::client
