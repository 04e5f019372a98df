#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "kernels/detection/boxes/source.h"

namespace aftermath::detection {

// Sorts an image's keys on the CPU only as far as they are asked for, since suppression usually stops early.
class Ranking {
 public:
  Ranking(const BoxSource& source, int image, std::span<Key> keys) : source_(source), image_(image), keys_(keys) {}

  [[nodiscard]] size_t remaining() const { return keys_.size() - taken_; }

  // The next keys: at least one of those that remain, and at most `most`. They may then be overwritten.
  std::span<const Key> Take(size_t most) {
    if (taken_ == sorted_) SortMore();
    const auto next = keys_.subspan(taken_, std::min(most, sorted_ - taken_));
    taken_ += next.size();
    return next;
  }

  // In place of Take(), these sort all the keys: as it would, or as if their scores were equal.
  void SortAll() { Sort(keys_, KeysDecideTies(keys_)); }
  void SortAsIfTied();

 private:
  void SortMore();
  void Sort(std::span<Key> keys, bool keys_decide) const;
  [[nodiscard]] bool KeysDecideTies(std::span<const Key> keys) const;
  void BreakTies(std::span<Key> keys) const;
  void OrderTied(std::span<Key> keys) const;

  const BoxSource& source_;
  int image_;
  std::span<Key> keys_;
  size_t sorted_ = 0;
  size_t taken_ = 0;
};

struct ClassSize {
  int label;
  int candidates;
};

// The classes that an image's keys have, by ascending label.
std::vector<ClassSize> ClassSizes(const BoxSource& source, int image, std::span<const Key> keys);

}  // namespace aftermath::detection
