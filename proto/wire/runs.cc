#include "proto/wire/runs.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <stdexcept>
#include <string>

namespace aftermath::wire {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are little-endian, and are copied as they are");

template <class T>
T Load(const std::byte* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof(T));
  return value;
}

// A map is larger than the caches, and the hardware's own prefetching stops at the end of each page.
void PrefetchNextPage(const void* at) {
  constexpr uintptr_t kPage = 4096;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may lie past the array, which a prefetch allows.
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(at) + kPage));
}

template <class T>
void Fill(T* at, int64_t count, T value) {
  constexpr int64_t kLine = 64 / sizeof(T);
  PrefetchNextPage(at);
  for (; count >= kLine; count -= kLine) {
    at = std::fill_n(at, kLine, value);
    PrefetchNextPage(at);
  }
  std::fill_n(at, count, value);
}

// The first byte from `at` on that differs from the one an element earlier, or `end`.
const std::byte* FindChange(const std::byte* at, const std::byte* end, int element_bytes) {
  constexpr int kWord = sizeof(uint64_t);
  constexpr int kStride = 4 * kWord;
  const auto change = [&](int offset) {
    return Load<uint64_t>(at + offset) ^ Load<uint64_t>(at + offset - element_bytes);
  };
  while (end - at >= kStride && (change(0) | change(kWord) | change(2 * kWord) | change(3 * kWord)) == 0) {
    PrefetchNextPage(at);
    at += kStride;
  }
  for (; end - at >= kWord; at += kWord) {
    if (change(0) != 0) return at + std::countr_zero(change(0)) / 8;
  }
  while (at < end && *at == *(at - element_bytes)) ++at;
  return at;
}

[[noreturn]] void Refuse(const char* field, int64_t run, int64_t got, const std::string& expected) {
  throw std::invalid_argument(std::string(field) + "[" + std::to_string(run) + "]: got " + std::to_string(got) +
                              "; expected " + expected);
}

}  // namespace

bool ForEachRun(DataType dtype, std::span<const std::byte> data,
                const std::function<bool(int64_t value, int64_t length)>& visit) {
  return VisitInteger(dtype, [&]<class T>(T) {
    constexpr int kBytes = sizeof(T);
    const std::byte* const end = data.data() + data.size();
    for (const std::byte* start = data.data(); end - start >= kBytes;) {
      const int64_t length = (FindChange(start + kBytes, end, kBytes) - start) / kBytes;
      const auto value = Load<T>(start);
      if (!visit(dtype == v1::Tensor::BOOL ? static_cast<T>(value != 0) : value, length)) return false;
      start += length * kBytes;
    }
    return true;
  });
}

std::optional<v1::Tensor::Runs> EncodeRuns(DataType dtype, std::span<const std::byte> data, size_t max_runs) {
  v1::Tensor::Runs runs;
  const bool complete = ForEachRun(dtype, data, [&](int64_t value, int64_t length) {
    runs.add_values(value);
    runs.add_lengths(length);
    return static_cast<size_t>(runs.values_size()) <= max_runs;
  });
  if (!complete) return std::nullopt;
  return runs;
}

RunChecker::RunChecker(DataType dtype, int64_t elements) : dtype_(dtype), elements_(elements) {
  if (IsFloat(dtype)) {
    throw std::invalid_argument("runs: got dtype " + v1::Tensor::DataType_Name(dtype) + "; expected an integer type");
  }
}

int64_t RunChecker::Append(int64_t value, int64_t length) {
  if (!Holds(dtype_, value)) Refuse("runs.values", runs_, value, "a value of " + v1::Tensor::DataType_Name(dtype_));
  if (length < 0 || length > elements_ - filled_) {
    Refuse("runs.lengths", runs_, length,
           "0 to " + std::to_string(elements_ - filled_) + ", the elements that the shape has left");
  }
  ++runs_;
  return filled_ += length;
}

void RunExpander::Append(int64_t value, int64_t length) {
  const int64_t start = checker_.Append(value, length) - length;
  VisitInteger(dtype_, [&]<class T>(T) { Fill(reinterpret_cast<T*>(data_) + start, length, static_cast<T>(value)); });
}

void RunChecker::Finish() const {
  if (filled_ == elements_) return;
  throw std::invalid_argument("runs.lengths: they add up to " + std::to_string(filled_) + "; expected " +
                              std::to_string(elements_) + ", the elements of the shape");
}

}  // namespace aftermath::wire
