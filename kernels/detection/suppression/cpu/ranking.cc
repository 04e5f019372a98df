#include "kernels/detection/suppression/cpu/ranking.h"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <array>
#include <bit>
#include <functional>
#include <tuple>
#include <vector>

#include "kernels/detection/tuning.h"

namespace aftermath::detection {
namespace {

constexpr size_t kSamples = 512;
constexpr Key kScoreMask = ~Key{UINT32_MAX};

const hwy::Sorter& Sorter() {
  static thread_local const hwy::Sorter sorter;
  return sorter;
}

// Moves roughly the best `wanted` keys to the front, and returns them. It never parts keys that are equal under `mask`.
std::span<Key> TakeBest(std::span<Key> keys, size_t wanted, Key mask) {
  if (keys.size() < 4 * wanted) return keys;
  std::array<Key, kSamples> samples;
  for (size_t i = 0; i < kSamples; ++i) samples[i] = keys[i * keys.size() / kSamples] & mask;
  auto* pivot = samples.begin() + wanted * kSamples / keys.size();
  std::ranges::nth_element(samples, pivot, std::greater());
  const auto rest = std::ranges::partition(keys, [lowest = *pivot](Key key) { return key >= lowest; });
  return keys.first(keys.size() - rest.size());
}

}  // namespace

void Ranking::SortMore() {
  const std::span<Key> rest = keys_.subspan(sorted_);
  const bool keys_decide = KeysDecideTies(rest);
  const std::span<Key> best =
      TakeBest(rest, std::max<size_t>(tuning::cpu_first_sorted(), 4 * sorted_), keys_decide ? ~Key{0} : kScoreMask);
  Sort(best, keys_decide);
  sorted_ += best.size();
}

void Ranking::Sort(std::span<Key> keys, bool keys_decide) const {
  Sorter()(keys.data(), keys.size(), hwy::SortDescending());
  if (!keys_decide) BreakTies(keys);
}

void Ranking::SortAsIfTied() {
  if (!KeysDecideTies(keys_)) return OrderTied(keys_);
  const auto swap_halves = [&] {
    for (Key& key : keys_) key = std::rotl(key, 32);
  };
  swap_halves();
  if (!std::ranges::is_sorted(keys_, std::greater())) Sort(keys_, true);
  swap_halves();
}

// A key holds neither a very large label nor an anchor's own index, and both decide ties.
bool Ranking::KeysDecideTies(std::span<const Key> keys) const {
  const auto holds_label = [&](Key key) { return source_.Unpack(image_, key).label < source_.saturated_label(); };
  return !source_.anchors && (!source_.labels || std::ranges::all_of(keys, holds_label));
}

void Ranking::BreakTies(std::span<Key> keys) const {
  for (auto first = keys.begin(); first != keys.end();) {
    const auto last = std::find_if(first, keys.end(), [&](Key key) { return ScoreBits(key) != ScoreBits(*first); });
    if (last - first > 1) OrderTied({first, last});
    first = last;
  }
}

void Ranking::OrderTied(std::span<Key> keys) const {
  // Read once: a sort may leave its range if the sender changes the order under it.
  std::vector<std::tuple<int, int64_t, int, Key>> ties;
  ties.reserve(keys.size());
  for (const Key key : keys) {
    const Candidate candidate = source_.Unpack(image_, key);
    ties.emplace_back(candidate.label, source_.OriginalIndex(candidate), candidate.index, key);
  }
  std::ranges::sort(ties);
  std::ranges::transform(ties, keys.begin(), [](const auto& tie) { return std::get<Key>(tie); });
}

std::vector<ClassSize> ClassSizes(const BoxSource& source, int image, std::span<const Key> keys) {
  std::vector<int32_t> labels(keys.size());
  std::ranges::transform(keys, labels.begin(), [&](Key key) { return source.Unpack(image, key).label; });
  if (!std::ranges::is_sorted(labels)) Sorter()(labels.data(), labels.size(), hwy::SortAscending());
  std::vector<ClassSize> sizes;
  for (auto first = labels.begin(); first != labels.end(); first += sizes.back().candidates) {
    sizes.emplace_back(*first, static_cast<int>(std::upper_bound(first, labels.end(), *first) - first));
  }
  return sizes;
}

}  // namespace aftermath::detection
