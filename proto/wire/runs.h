// Run-length coding of integer and BOOL tensors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include "proto/wire/dtype.h"

namespace aftermath::wire {

// Visits the runs of `data` in order until `visit` returns false. Returns whether it saw them all.
bool ForEachRun(DataType dtype, std::span<const std::byte> data,
                const std::function<bool(int64_t value, int64_t length)>& visit);

// Nothing if there are more than `max_runs`.
std::optional<v1::Tensor::Runs> EncodeRuns(DataType dtype, std::span<const std::byte> data, size_t max_runs);

// Takes runs one at a time. Throws std::invalid_argument, with a message such as "runs.lengths[3]: got -1; ...", unless
// they fit the type, which is no float, and add up to `elements`.
class RunChecker {
 public:
  RunChecker(DataType dtype, int64_t elements);

  // Returns the elements so far.
  int64_t Append(int64_t value, int64_t length);
  void Finish() const;

 private:
  DataType dtype_;
  int64_t elements_;
  int64_t filled_ = 0;
  int64_t runs_ = 0;
};

// Checks runs likewise, and expands them into memory that is aligned for the type.
class RunExpander {
 public:
  RunExpander(DataType dtype, std::span<std::byte> data)
      : dtype_(dtype), data_(data.data()), checker_(dtype, std::ssize(data) / SizeOf(dtype)) {}

  void Append(int64_t value, int64_t length);
  void Finish() const { checker_.Finish(); }

 private:
  DataType dtype_;
  std::byte* data_;
  RunChecker checker_;
};

}  // namespace aftermath::wire
