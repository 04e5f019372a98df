// Thresholds that choose between variants of a kernel. Each family lists its own in a tuning.h, with the measurement
// behind each. A test forces a variant, and the benchmark times its absence, by overriding the threshold.
#pragma once

#include <atomic>
#include <cstdint>
#include <span>
#include <string_view>

namespace aftermath {

// Define one as an inline variable, and read it on the host. No value may change an answer.
class Tunable {
 public:
  Tunable(std::string_view name, int64_t value);

  [[nodiscard]] std::string_view name() const { return name_; }
  int64_t operator()() const { return value_.load(std::memory_order_relaxed); }

 private:
  friend class TuningOverride;

  std::string_view name_;
  mutable std::atomic<int64_t> value_;
};

std::span<const Tunable* const> Tunables();

// Holds for the whole process while it lives. Make and destroy it only while no plan exists.
class TuningOverride {
 public:
  TuningOverride(const Tunable& tunable, int64_t value) : tunable_(tunable), usual_(tunable.value_.exchange(value)) {}
  // Throws if there is none of that name.
  TuningOverride(std::string_view name, int64_t value);
  TuningOverride(const TuningOverride&) = delete;
  TuningOverride& operator=(const TuningOverride&) = delete;
  ~TuningOverride() { tunable_.value_ = usual_; }

 private:
  const Tunable& tunable_;
  int64_t usual_;
};

}  // namespace aftermath
