#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace aftermath::client {

// The API's element types, under the same numbers.
enum class DType : uint8_t { kFp32 = 1, kFp16, kBf16, kUint8, kUint16, kInt32, kInt64, kBool, kInt8 };

// "FP32", "UINT8" and so on.
std::string_view Name(DType dtype);
int SizeOf(DType dtype);
bool IsFloat(DType dtype);

template <class T>
consteval DType DTypeOf() {
  if (std::is_same_v<T, float>) return DType::kFp32;
  if (std::is_same_v<T, uint8_t>) return DType::kUint8;
  if (std::is_same_v<T, uint16_t>) return DType::kUint16;
  if (std::is_same_v<T, int32_t>) return DType::kInt32;
  if (std::is_same_v<T, int64_t>) return DType::kInt64;
  if (std::is_same_v<T, bool>) return DType::kBool;
  if (std::is_same_v<T, int8_t>) return DType::kInt8;
  throw "a tensor holds float, int8_t, uint8_t, uint16_t, int32_t, int64_t or bool";
}

using Shape = std::vector<int64_t>;

// "[1,80,8400]".
std::string ToString(const Shape& shape);

// Throws if a size is negative or the product is enormous.
size_t BytesOf(DType dtype, const Shape& shape);

class Region;

// Elements in C order. Copies share them, and so does gRPC while it sends them, which can be for a moment after a call
// that timed out; that is why a tensor always has an owner for its memory.
class Tensor {
 public:
  // Move the vector in, and its elements are never copied.
  template <class T>
  Tensor(Shape shape, std::vector<T> elements)
      : Tensor(std::move(shape), std::make_shared<const std::vector<T>>(std::move(elements))) {}

  // For memory that something else holds, such as a framework's tensor, and for the 16-bit floats. `owner` keeps
  // `bytes` alive; without one they are copied. Throws unless their number fits the type and shape.
  Tensor(DType dtype, Shape shape, std::span<const std::byte> bytes, std::shared_ptr<const void> owner = nullptr);

  // The start of memory that is shared with a server. Throws if that is too small.
  Tensor(DType dtype, const Shape& shape, std::shared_ptr<Region> region);

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] int64_t size() const { return static_cast<int64_t>(bytes_.size()) / SizeOf(dtype_); }
  // For shared GPU memory, these are the GPU's addresses.
  [[nodiscard]] std::span<const std::byte> bytes() const { return bytes_; }
  // Whether the server reads and writes the memory in place.
  [[nodiscard]] bool is_shared() const;
  // Null unless the memory came from a client with Options::shared_memory.
  [[nodiscard]] const std::shared_ptr<Region>& region() const { return region_; }

  // Valid while this tensor or a copy lives. Throws if the elements are of another type, or on the GPU.
  template <class T>
  [[nodiscard]] std::span<const T> As() const {
    Expect(DTypeOf<T>());
    return {reinterpret_cast<const T*>(bytes_.data()), bytes_.size() / sizeof(T)};
  }

 private:
  template <class T>
  Tensor(Shape shape, const std::shared_ptr<const std::vector<T>>& elements)
      : Tensor(DTypeOf<T>(), std::move(shape), std::as_bytes(std::span(*elements)), elements) {}

  void Expect(DType dtype) const;

  DType dtype_;
  Shape shape_;
  std::span<const std::byte> bytes_;
  std::shared_ptr<const void> owner_;
  std::shared_ptr<Region> region_;
};

// A tensor that can be written to, from Client::Allocate or Client::ShareGpuMemory.
class Buffer : public Tensor {
 public:
  [[nodiscard]] std::span<std::byte> mutable_bytes() const {
    return {const_cast<std::byte*>(bytes().data()), bytes().size()};
  }

  template <class T>
  [[nodiscard]] std::span<T> Mutable() const {
    return {const_cast<T*>(As<T>().data()), static_cast<size_t>(size())};
  }

 private:
  friend class Client;

  explicit Buffer(Tensor tensor) : Tensor(std::move(tensor)) {}
};

}  // namespace aftermath::client
