// What a run learns from the data and tells the host: sizes, faults, and whether it is finished.
#pragma once

#include <atomic>
#include <cstdint>

#include "kernels/core/portable.h"

namespace aftermath {

// Something wrong in an input's data. Of several, the lowest kind is reported, at its lowest position.
struct Fault {
  int kind;          // The operator's own enum, below 255.
  int64_t position;  // Below 2^56.
};

// Starts with no fault and no request for capacity. Any thread of either device may call the methods that write.
class Report {
 public:
  static constexpr int kRowCounts = 3;
  static constexpr int kCapacities = 4;

  template <class Kind>
  AFTERMATH_HD void Fail(Kind kind, int64_t position) {
    Raise(inverted_fault_, ~(static_cast<Word>(kind) << kPositionBits | static_cast<Word>(position)));
  }

  // The plan's capacities were too small: Plan::Enlarge sees the largest `amount` asked for, and the run starts over.
  // This outranks a fault, which a run that was cut short may have found out of order.
  template <class Which>
  AFTERMATH_HD void RequestCapacity(Which which, int64_t amount) {
    Raise(requested_[static_cast<int>(which)], static_cast<Word>(amount));
  }

  // Work remains after this round.
  AFTERMATH_HD void Continue(int round) { Raise(rounds_, static_cast<Word>(round) + 1); }

  // The first size of the outputs that name this counter. A run that succeeds must set each that it uses.
  AFTERMATH_HD void SetRows(int counter, int64_t rows) { rows_[counter] = rows; }

  [[nodiscard]] AFTERMATH_HD bool failed() const { return inverted_fault_ != 0; }
  [[nodiscard]] AFTERMATH_HD bool overflowed() const {
    return (requested_[0] | requested_[1] | requested_[2] | requested_[3]) != 0;
  }
  [[nodiscard]] AFTERMATH_HD bool stopped() const { return failed() || overflowed(); }
  [[nodiscard]] AFTERMATH_HD int64_t rows(int counter) const { return rows_[counter]; }
  [[nodiscard]] AFTERMATH_HD bool continues_after(int round) const { return rounds_ > static_cast<Word>(round); }

  [[nodiscard]] AFTERMATH_HD Fault fault() const {
    return {static_cast<int>(~inverted_fault_ >> kPositionBits),
            static_cast<int64_t>(~inverted_fault_ & ((Word{1} << kPositionBits) - 1))};
  }

  template <class Which>
  [[nodiscard]] int64_t requested_capacity(Which which) const {
    return static_cast<int64_t>(requested_[static_cast<int>(which)]);
  }

 private:
  using Word = unsigned long long;  // The type that CUDA's atomics take.
  static constexpr int kPositionBits = 56;

  static AFTERMATH_HD void Raise(Word& word, Word value) {
#ifdef __CUDA_ARCH__
    if (value > word) atomicMax(&word, value);
#else
    const std::atomic_ref<Word> shared(word);
    for (Word seen = shared; seen < value && !shared.compare_exchange_weak(seen, value);) {
    }
#endif
  }

  Word inverted_fault_ = 0;  // Inverted so that zero means none and the first fault is the largest.
  Word requested_[kCapacities] = {};
  Word rounds_ = 0;
  int64_t rows_[kRowCounts] = {};
};

}  // namespace aftermath
