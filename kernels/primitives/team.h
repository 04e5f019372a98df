// The threads that share a piece of work, so that a step made of loops, barriers and prefix sums is written once. On
// the CPU a team is one thread; team.cuh has the GPU's block. All the threads of a team call its functions together.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/primitives/atomics.h"

namespace aftermath {

template <class T>
struct TeamSum {
  T before;  // Of the threads below this one.
  T total;
};

struct OneThread {
  static constexpr bool kIsSerial = true;
  // The part of a team that works in step, and can combine values without a barrier.
  using Lanes = OneThread;

  static constexpr int Index() { return 0; }
  static constexpr int Size() { return 1; }
  static void Sync() {}
  static bool Any(bool holds) { return holds; }
  static Word64 Largest(Word64 value) { return value; }
  static void Sort(Word64* keys, int count) { std::sort(keys, keys + count); }

  template <class T>
  static TeamSum<T> Sum(T value) {
    return {0, value};
  }
};

// Calls use(i, before, own) for each i below `count`, where `own` is value(i) and `before` the sum of those before it.
// Returns the sum of all, after a barrier.
template <class Team, class Value, class Use>
AFTERMATH_HD int64_t Scan(int count, const Value& value, const Use& use) {
  int64_t carried = 0;
  for (int first = 0; first < count; first += Team::Size()) {
    const int i = first + Team::Index();
    const int64_t own = i < count ? static_cast<int64_t>(value(i)) : 0;
    const TeamSum<int64_t> sum = Team::Sum(own);
    if (i < count) use(i, carried + sum.before, own);
    carried += sum.total;
  }
  Team::Sync();
  return carried;
}

}  // namespace aftermath
