#include "kernels/detection/heads/raw/scan_simd.h"

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/detection/heads/raw/scan_simd.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/primitives/argmax-inl.h"
#include "kernels/primitives/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aftermath::detection::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using aftermath::HWY_NAMESPACE::ArgMaxOfRow;
using aftermath::HWY_NAMESPACE::BitsOf;
using aftermath::HWY_NAMESPACE::LoadFloats;
using aftermath::HWY_NAMESPACE::Prefetch;
using aftermath::HWY_NAMESPACE::PrefetchAhead;

using Floats = hn::CappedTag<float, 16>;

// The gated channels fall into this many bands, so that a suspect's other channels need not be read again.
constexpr int kBands = 8;
constexpr int kRowsAtOnce = 8;

int BandChannels(int channels) { return RoundUp(CeilDiv(channels, kBands), kRowsAtOnce); }

// A cell with an element outside the gate, and a bit for each band that may hold one.
struct Suspect {
  uint16_t cell;
  uint8_t bands;
};

// In ascending order.
struct Suspects {
  std::array<Suspect, kMaxTileCells> items;
  int count = 0;

  void Add(int cell, uint8_t bands = UINT8_MAX) { items[count++] = {static_cast<uint16_t>(cell), bands}; }
};

// A tile's gated elements.
template <class T>
struct Gated {
  using Tag = std::conditional_t<sizeof(T) == 1, hn::CappedTag<uint8_t, 64>, hn::RebindToUnsigned<Floats>>;
  using Offset = hn::TFromD<Tag>;

  const T* first;
  ptrdiff_t readable;  // The tensor's elements from `first` on.
  ptrdiff_t cell_stride;
  ptrdiff_t channel_stride;
  int cells;
  int channels;
  Gate gate;

  // Gate::Skips for many vectors: take the maximum of their Offsets(), and test only that with Outside().
  [[nodiscard]] HWY_INLINE hn::Vec<Tag> Offsets(const T* at) const {
    if constexpr (sizeof(T) == 1) {
      return hn::Sub(hn::LoadU(Tag(), reinterpret_cast<const uint8_t*>(at)),
                     hn::Set(Tag(), static_cast<Offset>(gate.first_byte)));
    } else {
      return hn::BitCast(Tag(), hn::Sub(LoadFloats(Floats(), at), hn::Set(Floats(), gate.floats.lowest)));
    }
  }

  [[nodiscard]] HWY_INLINE hn::Mask<Tag> Outside(hn::Vec<Tag> offsets) const {
    return hn::Gt(offsets,
                  hn::Set(Tag(), static_cast<Offset>((sizeof(T) == 1 ? gate.bytes : gate.floats.width_bits) - 1)));
  }

  [[nodiscard]] HWY_INLINE bool IsSuspect(int cell) const {
    for (int channel = 0; channel < channels; ++channel) {
      if (!gate.Skips(first[cell * cell_stride + channel * channel_stride])) return true;
    }
    return false;
  }
};

// Sets a band's bit in each cell that has an element outside the gate among kRows channels. Memory is quicker when
// several are read at once. The last vector overlaps the one before it, which is harmless.
template <int kRows, class T>
HWY_INLINE void SeeChannels(const Gated<T> tile, int channel, typename Gated<T>::Offset* bands) {
  constexpr size_t kBytesAhead = 1024;
  const typename Gated<T>::Tag d;
  const auto lanes = static_cast<int>(hn::Lanes(d));
  const auto band = hn::Set(d, static_cast<Gated<T>::Offset>(1U << channel / BandChannels(tile.channels)));
  for (int next = 0; next < tile.cells; next += lanes) {
    const int start = std::min(next, tile.cells - lanes);
    auto offsets = hn::Zero(d);
    for (int row = 0; row < kRows; ++row) {
      const T* at = tile.first + (channel + row) * tile.channel_stride + start;
      Prefetch(at, kBytesAhead);
      offsets = hn::Max(offsets, tile.Offsets(at));
    }
    hn::StoreU(hn::Or(hn::LoadU(d, bands + start), hn::IfThenElseZero(tile.Outside(offsets), band)), d, bands + start);
  }
}

template <class T>
void FindWithChannelsFirst(const Gated<T> tile, Suspects& suspects) {
  const typename Gated<T>::Tag d;
  const auto lanes = static_cast<int>(hn::Lanes(d));
  alignas(64) std::array<typename Gated<T>::Offset, kMaxTileCells> bands;
  std::fill_n(bands.begin(), RoundUp(tile.cells, lanes), 0);
  int channel = 0;
  for (; channel + kRowsAtOnce <= tile.channels; channel += kRowsAtOnce)
    SeeChannels<kRowsAtOnce>(tile, channel, bands.data());
  for (; channel < tile.channels; ++channel) SeeChannels<1>(tile, channel, bands.data());
  for (int start = 0; start < tile.cells; start += lanes) {
    for (uint64_t bits = BitsOf(d, hn::Ne(hn::Load(d, &bands[start]), hn::Zero(d))); bits != 0; bits &= bits - 1) {
      const int cell = start + LowestBit(bits);
      suspects.Add(cell, static_cast<uint8_t>(bands[cell]));
    }
  }
}

// A cell's last vector reaches into what follows it, so this leaves out any cells at the tensor's very end. Returns how
// many it has seen.
template <class T>
int FindWithChannelsLast(const Gated<T> tile, Suspects& suspects) {
  const typename Gated<T>::Tag d;
  const auto lanes = static_cast<int>(hn::Lanes(d));
  const int last = (tile.channels - 1) / lanes * lanes;
  const auto in_last = hn::FirstN(d, tile.channels - last);
  int cell = 0;
  for (; cell < tile.cells && cell * tile.cell_stride + last + lanes <= tile.readable; ++cell) {
    const T* row = tile.first + cell * tile.cell_stride;
    auto offsets = hn::IfThenElseZero(in_last, tile.Offsets(row + last));
    PrefetchAhead(row + last);
    for (int start = 0; start < last; start += lanes) {
      PrefetchAhead(row + start);
      offsets = hn::Max(offsets, tile.Offsets(row + start));
    }
    if (!hn::AllFalse(d, tile.Outside(offsets))) suspects.Add(cell);
  }
  return cell;
}

template <class T>
void FindSuspects(const Gated<T>& tile, Suspects& suspects) {
  int cell = 0;
  if (tile.gate.is_empty()) {
    while (cell < tile.cells) suspects.Add(cell++);
  } else if (tile.cell_stride == 1 && tile.cells >= static_cast<int>(hn::Lanes(typename Gated<T>::Tag()))) {
    return FindWithChannelsFirst(tile, suspects);
  } else if (tile.channel_stride == 1 && tile.channels > 1) {
    cell = FindWithChannelsLast(tile, suspects);
  }
  for (; cell < tile.cells; ++cell) {
    if (tile.IsSuspect(cell)) suspects.Add(cell);
  }
}

// The `Lanes` of RawScores::Select. One thread has the classes from `first` up to `end` in a buffer, padded with minus
// infinity. No other class can pass.
class BufferedClasses {
 public:
  BufferedClasses(int first, int end, ScanOutput& output)
      : buffer_(output.class_buffer),
        first_(first),
        count_(end - first),
        padded_(RoundUp(count_, static_cast<int>(hn::Lanes(Floats())))),
        output_(output) {}

  void Load(const ClassValues& values) {
    const Floats d;
    hn::StoreU(hn::Zero(d), d, buffer_ + padded_ - hn::Lanes(d));
    VisitElements(values.row.part.values,
                  [&](const auto* elements) HWY_ATTR { Fill(elements, values.row.From(first_)); });
    auto all_valid = hn::SetMask(d, true);
    for (int start = 0; start < count_; start += static_cast<int>(hn::Lanes(d))) {
      const auto channels = hn::LoadU(d, buffer_ + start);
      all_valid = hn::And(all_valid, hn::And(hn::Ge(channels, hn::Set(d, values.valid.lowest)),
                                             hn::Le(channels, hn::Set(d, values.valid.highest))));
      const auto label = hn::Iota(hn::RebindToSigned<Floats>(), start);
      const auto offered = hn::And(hn::Lt(label, hn::Set(hn::RebindToSigned<Floats>(), count_)),
                                   hn::Ne(label, hn::Set(hn::RebindToSigned<Floats>(), values.excluded - first_)));
      const auto value = hn::Mul(channels, hn::Set(d, values.multiplier));
      hn::StoreU(hn::IfThenElse(hn::RebindMask(d, offered), value, hn::Set(d, -INFINITY)), d, buffer_ + start);
    }
    if (hn::AllTrue(d, all_valid)) return;
    for (int label = 0; label < count_; ++label) buffer_[label] = values[first_ + label];
  }

  [[nodiscard]] ArgMax FindBest() const {
    ArgMax best =
        ArgMaxOfRow(Floats(), padded_, [&](int start) HWY_ATTR { return hn::LoadU(Floats(), buffer_ + start); });
    best.index += first_;
    return best;
  }

  // The compiler makes vectors of this loop.
  [[nodiscard]] uint64_t SumTerms(float highest) const {
    uint64_t sum = 0;
    for (int label = 0; label < padded_; ++label) sum += InFixedPoint(Exp(buffer_[label] - highest));
    return sum;
  }

  void AppendOne(const ScoredCandidate& candidate) { output_.Append(candidate); }

  template <class Offer>
  void AppendEach(float lowest, const Offer& offer) {
    const Floats d;
    for (int start = 0; start < count_; start += static_cast<int>(hn::Lanes(d))) {
      const auto passing =
          hn::And(hn::FirstN(d, count_ - start), hn::Ge(hn::LoadU(d, buffer_ + start), hn::Set(d, lowest)));
      for (uint64_t bits = BitsOf(d, passing); bits != 0; bits &= bits - 1) {
        const int label = start + LowestBit(bits);
        output_.Append(offer(first_ + label, buffer_[label]));
      }
    }
  }

 private:
  // The compiler makes vectors of the first loop.
  template <class T>
  HWY_INLINE void Fill(const T* elements, const Row& row) {
    const T* first = elements + row.start;
    const Quantisation quantisation = row.part.quantisation;
    const ptrdiff_t stride = row.part.channel_stride;
    float* HWY_RESTRICT const to = buffer_;
    const int count = count_;
    if (stride == 1) {
      for (int label = 0; label < count; ++label) to[label] = quantisation.Value(first[label]);
    } else {
      for (int label = 0; label < count; ++label) to[label] = quantisation.Value(first[label * stride]);
    }
  }

  float* buffer_;
  int first_;
  int count_;
  int padded_;
  ScanOutput& output_;
};

// Shared code is compiled for the target only where it is inlined.
[[gnu::flatten]] void SelectInTile(const Task& task, const RawScores& scores, const ScanTile& tile,
                                   ScanOutput& output) {
  const Part& part = scores.gated().parts[tile.part];
  const int start = scores.StartOf(tile);
  Suspects suspects;
  VisitElements(part.values, [&]<class T>(const T* values) HWY_ATTR {
    FindSuspects(Gated<T>{values + start, part.size - start, part.cell_stride, part.channel_stride, tile.cells,
                          scores.gated_channels, scores.gates[tile.part]},
                 suspects);
  });
  const bool has_bands = &scores.gated() == &scores.classes && !scores.gates[tile.part].is_empty();
  const int band = BandChannels(scores.gated_channels);
  for (const Suspect suspect : std::span(suspects.items.data(), suspects.count)) {
    const int first = has_bands ? scores.first_gated + LowestBit(suspect.bands) * band : 0;
    const int end = has_bands ? scores.first_gated + (HighestBit(suspect.bands) + 1) * band : scores.channels;
    BufferedClasses classes(first, std::min(end, scores.channels), output);
    scores.Select(task, scores.AnchorOf(tile, suspect.cell), classes);
  }
}

}  // namespace
}  // namespace aftermath::detection::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aftermath::detection {

HWY_EXPORT(SelectInTile);

void SelectInTile(const Task& task, const RawScores& scores, const ScanTile& tile, ScanOutput& output) {
  HWY_DYNAMIC_DISPATCH(SelectInTile)(task, scores, tile, output);
}

}  // namespace aftermath::detection
#endif
