#include "kernels/detection/suppression/cpu/ranking.h"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <array>
#include <functional>
#include <tuple>
#include <vector>

#include "kernels/detection/tuning.h"

namespace aftermath::detection {
namespace {

constexpr size_t kSamples = 512;
constexpr Key kScoreMask = ~Key{UINT32_MAX};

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
  static thread_local const hwy::Sorter sorter;
  const std::span<Key> rest = keys_.subspan(sorted_);
  const bool keys_decide = KeysDecideTies(rest);
  const std::span<Key> best =
      TakeBest(rest, std::max<size_t>(tuning::cpu_first_sorted(), 4 * sorted_), keys_decide ? ~Key{0} : kScoreMask);
  sorter(best.data(), best.size(), hwy::SortDescending());
  if (!keys_decide) BreakTies(best);
  sorted_ += best.size();
}

// A key holds neither a very large label nor an anchor's own index, and both decide ties.
bool Ranking::KeysDecideTies(std::span<const Key> keys) const {
  const auto holds_label = [&](Key key) { return source_.Unpack(image_, key).label < source_.saturated_label(); };
  return !source_.anchors && (!source_.labels || std::ranges::all_of(keys, holds_label));
}

void Ranking::BreakTies(std::span<Key> keys) const {
  const auto order = [&](Key key) {
    const Candidate candidate = source_.Unpack(image_, key);
    return std::tuple(candidate.label, source_.OriginalIndex(candidate), candidate.index);
  };
  std::vector<std::pair<decltype(order(0)), Key>> ties;
  for (auto first = keys.begin(); first != keys.end();) {
    const auto last = std::find_if(first, keys.end(), [&](Key key) { return ScoreBits(key) != ScoreBits(*first); });
    if (last - first > 1) {
      // Read once: a sort may leave its range if the sender changes the order under it.
      ties.clear();
      for (const Key key : std::span(first, last)) ties.emplace_back(order(key), key);
      std::ranges::sort(ties);
      std::ranges::transform(ties, first, [](const auto& tie) { return tie.second; });
    }
    first = last;
  }
}

}  // namespace aftermath::detection
