#include "client/request.h"

#include <algorithm>

#include "client/error.h"

namespace aftermath::client {
namespace {

template <class T>
Tensor Crop(const Tensor& maps, int64_t image, int64_t height, int64_t width) {
  const int64_t pitch = maps.shape().back();
  const std::span<const T> map = maps.As<T>().subspan(image * maps.shape().rbegin()[1] * pitch);
  std::vector<T> elements(height * width);
  for (int64_t y = 0; y < height; ++y) std::copy_n(map.data() + y * pitch, width, elements.data() + y * width);
  return {{height, width}, std::move(elements)};
}

}  // namespace

Request& Request::Set(const std::string& field, const std::vector<Tensor>& levels) {
  std::erase_if(values_, [&](const auto& earlier) { return FieldOf(earlier.first) == field; });
  for (size_t level = 0; level < levels.size(); ++level) Set(field + "." + std::to_string(level), levels[level]);
  return *this;
}

const Tensor* Outputs::Find(std::string_view name) const {
  const auto found = std::ranges::find(entries_, name, &Entry::first);
  return found == entries_.end() ? nullptr : &found->second;
}

const Tensor& Outputs::operator[](std::string_view name) const {
  if (const Tensor* tensor = Find(name)) return *tensor;
  std::string message = std::string(name) + ": no such output; the response has";
  for (const Entry& entry : entries_) message += (&entry == entries_.data() ? " " : ", ") + entry.first;
  throw Error(Status::kInvalidArgument, message);
}

Tensor Outputs::MapOf(std::string_view name, int64_t image) const {
  const Tensor& maps = (*this)[name];
  const Shape& shape = maps.shape();
  if (shape.size() < 2 || shape.size() > 3 || image < 0 || image >= (shape.size() == 3 ? shape[0] : 1)) {
    throw Error(Status::kInvalidArgument,
                std::string(name) + ": has shape " + ToString(shape) + ", so no map of image " + std::to_string(image));
  }
  int64_t height = shape.rbegin()[1];
  int64_t width = shape.back();
  if (const Tensor* sizes = Find("map_sizes"); sizes != nullptr && 2 * image + 1 < sizes->size()) {
    height = std::clamp<int64_t>(sizes->As<int32_t>()[2 * image], 0, height);
    width = std::clamp<int64_t>(sizes->As<int32_t>()[2 * image + 1], 0, width);
  }
  if (maps.dtype() == DType::kUint8) return Crop<uint8_t>(maps, image, height, width);
  return (maps.dtype() == DType::kFp32 ? Crop<float> : Crop<int32_t>)(maps, image, height, width);
}

}  // namespace aftermath::client
