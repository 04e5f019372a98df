#include "client/tensor.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "client/error.h"
#include "proto/wire/dtype.h"

namespace aftermath::client {
namespace {

constexpr wire::DataType OnWire(DType dtype) { return static_cast<wire::DataType>(dtype); }

static_assert(OnWire(DType::kFp32) == v1::Tensor::FP32 && OnWire(DType::kBool) == v1::Tensor::DataType_MAX);

bool Fills(const Shape& shape, size_t element_bytes, size_t bytes) {
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) return false;
  if (std::ranges::count(shape, 0) > 0) return bytes == 0;
  size_t needed = element_bytes;
  return std::ranges::none_of(shape, [&](int64_t size) { return __builtin_mul_overflow(needed, size, &needed); }) &&
         needed == bytes;
}

}  // namespace

std::string_view Name(DType dtype) { return v1::Tensor::DataType_Name(OnWire(dtype)); }
int SizeOf(DType dtype) { return wire::SizeOf(OnWire(dtype)); }
bool IsFloat(DType dtype) { return wire::IsFloat(OnWire(dtype)); }

std::string ToString(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ",")); }

Tensor::Tensor(DType dtype, Shape shape, std::span<const std::byte> bytes, std::shared_ptr<const void> owner)
    : dtype_(dtype), shape_(std::move(shape)), bytes_(bytes), owner_(std::move(owner)) {
  if (!Fills(shape_, SizeOf(dtype), bytes.size())) {
    throw Error(Status::kInvalidArgument, fmt::format("got {} bytes, which do not make a tensor of {} {}", bytes.size(),
                                                      Name(dtype), ToString(shape_)));
  }
  if (!owner_) {
    auto copy = std::make_shared<const std::vector<std::byte>>(bytes.begin(), bytes.end());
    bytes_ = *copy;
    owner_ = std::move(copy);
  }
}

void Tensor::Expect(DType dtype) const {
  if (dtype == dtype_) return;
  throw Error(Status::kInvalidArgument, fmt::format("a tensor of {} cannot be read as {}", Name(dtype_), Name(dtype)));
}

}  // namespace aftermath::client
