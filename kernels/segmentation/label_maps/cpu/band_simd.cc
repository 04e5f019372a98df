// Paints a band, one row of quads at a time. The pixels of such a row are taken in strips that are one vector wide. A
// strip whose quads are all decided is filled; in any other, all its quads' candidates compete in every lane.
#include <algorithm>
#include <bit>
#include <utility>

#include "kernels/primitives/atomics.h"
#include "kernels/primitives/checkpoints.h"
#include "kernels/segmentation/label_maps/cpu/paint.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/segmentation/label_maps/cpu/band_simd.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/primitives/resampling-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aftermath::label_maps::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;
namespace lanes = aftermath::HWY_NAMESPACE;

using FloatTag = hn::CappedTag<float, kMostLanes>;
using IntTag = hn::RebindToSigned<FloatTag>;
using Floats = hn::Vec<FloatTag>;
using Ints = hn::Vec<IntTag>;

constexpr FloatTag kFloats;
constexpr IntTag kInts;
constexpr int kMostRows = 32;  // Of a strip, whose rows are bits of a word.

HWY_INLINE int LaneCount() { return static_cast<int>(hn::Lanes(kFloats)); }

template <Rule kRule>
class BandPainter {
 public:
  explicit BandPainter(const Band& band)
      : band_(band),
        contest_(band.contest),
        scratch_(band.scratch),
        stride_(RowStride(contest_.maps.width)),
        lineup_(kQueries ? contest_.lineups[band.image] : Lineup{contest_.maps.channels, 0}),
        contenders_(kQueries ? contest_.contenders + contest_.FirstSlot(band.image) : nullptr),
        counts_(kQueries || contest_.areas != nullptr),
        checkpoints_(band.context) {}

  void Paint() {
    const AxisSampler& down = band_.sampler.y;
    const bool columns_are_cells = ListTaps();
    std::fill_n(scratch_.tallies, lineup_.count, QueryTally{});
    int y = down.first_pixel + PartitionPoint(down.end_pixel - down.first_pixel, [&](int i) {
              return down.CellBefore(down.first_pixel + i) < band_.first_row;
            });
    MakeRow(band_.first_row, scratch_.rows[1]);
    for (int row = band_.first_row; row < band_.end_row; ++row) {
      std::swap(scratch_.rows[0], scratch_.rows[1]);
      above_ = below_ = scratch_.rows[0];
      if (row + 1 < contest_.maps.height) below_ = MakeRow(row + 1, scratch_.rows[1]);
      for (bool searched = false; TakeRows(y, row); y += rows_) {
        if (kRule == Rule::kClasses && columns_are_cells && rows_ == 1 && fractions_[0] == 0) {
          PaintCells();
          continue;
        }
        if (!std::exchange(searched, true)) FindCandidates();
        for (int left = band_.sampler.x.first_pixel; left < band_.sampler.x.end_pixel; left += LaneCount()) {
          PaintStrip(left);
        }
      }
    }
    AddTallies();
  }

 private:
  static constexpr bool kQueries = kRule == Rule::kQueries;

  // Lanes past the last pixel repeat it. Returns whether the pixels lie exactly on neighbouring cells.
  [[nodiscard]] bool ListTaps() const {
    const AxisSampler& across = band_.sampler.x;
    bool are_cells = true;
    for (int x = across.first_pixel; x < across.end_pixel + kMostLanes; ++x) {
      const int pixel = std::min(x, across.end_pixel - 1);
      const Tap tap = Tap::Of(across, pixel);
      scratch_.tap_cells[x] = tap.cell;
      scratch_.tap_fractions[x] = tap.fraction;
      are_cells &= tap.fraction == 0 && tap.cell - scratch_.tap_cells[across.first_pixel] == pixel - across.first_pixel;
    }
    return are_cells;
  }

  // The last cell stands in for its missing neighbours.
  const float* MakeRow(int y, float* row) {
    const int width = contest_.maps.width;
    band_.make_row(band_.image, y, row, band_.thread);
    for (int slot = 0; slot < lineup_.count; ++slot) {
      float* end = row + slot * stride_ + width;
      hn::StoreU(hn::Set(kFloats, end[-1]), kFloats, end);
    }
    checkpoints_.Spend(int64_t{lineup_.count + 1} * width);
    return row;
  }

  // Makes the next strips those of the pixels from row `y` on that lie in this row of quads, if there are any.
  bool TakeRows(int y, int quad_row) {
    top_ = y;
    for (rows_ = 0; rows_ < kMostRows && y + rows_ < band_.sampler.y.end_pixel; ++rows_) {
      const Tap tap = Tap::Of(band_.sampler.y, y + rows_);
      if (tap.cell != quad_row) break;
      fractions_[rows_] = tap.fraction;
    }
    return rows_ > 0;
  }

  [[nodiscard]] HWY_INLINE Floats Cutoff(Floats least) const {
    if constexpr (!kQueries) return lanes::SurelyBelowLanes(kFloats, least);
    const auto lowered = hn::Sub(hn::Min(least, hn::Zero(kFloats)), hn::Set(kFloats, lineup_.slack));
    const auto cutoff = lanes::SurelyBelowLanes(kFloats, lowered);
    return hn::IfThenElse(hn::Lt(cutoff, hn::Set(kFloats, -float_exp::kReach)), hn::Set(kFloats, -INFINITY), cutoff);
  }

  void FindCandidates() const {
    const int slots = lineup_.count;
    const int64_t stride = stride_;
    float* const greatest = scratch_.vectors;
    for (int x = band_.sampler.x.first_cell; x <= band_.sampler.x.last_cell; x += LaneCount()) {
      auto least = hn::Set(kFloats, -kLargestCell);
      const float* above = above_ + x;
      const float* below = below_ + x;
      for (int64_t slot = 0; slot < slots; ++slot, above += stride, below += stride) {
        const auto a = hn::LoadU(kFloats, above);
        const auto b = hn::LoadU(kFloats, above + 1);
        const auto c = hn::LoadU(kFloats, below);
        const auto d = hn::LoadU(kFloats, below + 1);
        least = hn::Max(least, hn::Min(hn::Min(a, b), hn::Min(c, d)));
        hn::Store(hn::Max(hn::Max(a, b), hn::Max(c, d)), kFloats, greatest + slot * kMostLanes);
      }
      const auto cutoff = Cutoff(least);
      auto found = hn::Zero(kInts);
      auto some_slot = hn::Zero(kInts);
      for (int first = 0; first < slots; first += kSlotsPerWord) {
        auto bits = hn::Zero(kInts);
        for (int64_t slot = std::min(first + kSlotsPerWord, slots) - 1; slot >= first; --slot) {
          const auto stays = hn::RebindMask(kInts, hn::Ge(hn::Load(kFloats, greatest + slot * kMostLanes), cutoff));
          bits = hn::Sub(hn::Add(bits, bits), hn::VecFromMask(kInts, stays));
        }
        hn::StoreU(bits, kInts, reinterpret_cast<int32_t*>(scratch_.candidates) + first / kSlotsPerWord * stride + x);
        found =
            hn::Add(found, hn::BitCast(kInts, hn::PopulationCount(hn::BitCast(hn::RebindToUnsigned<IntTag>(), bits))));
        const auto lowest = hn::Add(hn::Set(kInts, first), hn::TrailingZeroCount(bits));
        some_slot = hn::IfThenElse(hn::Eq(bits, hn::Zero(kInts)), some_slot, lowest);
      }
      auto is_decided = hn::Eq(found, hn::Set(kInts, 1));
      // A query decides a quad only if it also owns all of it.
      if (kQueries) is_decided = hn::And(is_decided, hn::RebindMask(kInts, hn::Ge(least, hn::Zero(kFloats))));
      hn::StoreU(hn::IfThenElse(is_decided, some_slot, hn::Set(kInts, kNoSlot)), kInts, scratch_.winners + x);
    }
  }

  // Where a model's maps already have the image's size, each sample is a cell.
  void PaintCells() {
    const AxisSampler& across = band_.sampler.x;
    for (int left = across.first_pixel; left < across.end_pixel; left += LaneCount()) {
      const float* cells = above_ + scratch_.tap_cells[left];
      auto best = hn::LoadU(kFloats, cells);
      auto winners = hn::Zero(kInts);
      for (int slot = 1; slot < lineup_.count; ++slot) {
        const auto values = hn::LoadU(kFloats, cells + slot * stride_);
        winners = hn::IfThenElse(hn::RebindMask(kInts, hn::Gt(values, best)), hn::Set(kInts, slot), winners);
        best = hn::Max(best, values);
      }
      const int width = std::min(LaneCount(), across.end_pixel - left);
      Write(winners, left, width, 0, 1);
      if (counts_) Count(winners, ~0U, true, left, width, 0, 1);
    }
  }

  // Each lane's cell of `row`. In an enlarged map, one vector holds them all.
  template <class D>
  [[nodiscard]] HWY_INLINE hn::Vec<D> Pick(D d, const hn::TFromD<D>* row, int left) const {
    const int32_t* cells = scratch_.tap_cells + left;
    if (cells[LaneCount() - 1] - cells[0] >= LaneCount()) return hn::GatherIndex(d, row, hn::LoadU(kInts, cells));
    const auto offsets = hn::Sub(hn::LoadU(kInts, cells), hn::Set(kInts, cells[0]));
    return hn::TableLookupLanes(hn::LoadU(d, row + cells[0]), hn::IndicesFromVec(d, offsets));
  }

  HWY_INLINE void PaintStrip(int left) {
    const int width = std::min(LaneCount(), band_.sampler.x.end_pixel - left);
    if constexpr (kRule != Rule::kConfidence) {
      const auto winners = Pick(kInts, scratch_.winners, left);
      if (hn::AllFalse(kInts, hn::Lt(winners, hn::Zero(kInts)))) {
        Write(winners, left, width, 0, rows_);
        if (counts_) Count(winners, ~0U, true, left, width, 0, rows_);
        return checkpoints_.Spend(int64_t{rows_} * width);
      }
    }
    const int candidates = ListCandidates(left);
    for (int row = 0; row < rows_; ++row) Compete(candidates, left, width, row);
    checkpoints_.Spend(int64_t{candidates + 1} * rows_ * width);
  }

  // Lists the slots that compete in a strip, each with its two mixes along x, and returns their number.
  [[nodiscard]] int ListCandidates(int left) const {
    const auto fraction = hn::LoadU(kFloats, scratch_.tap_fractions + left);
    int count = 0;
    for (int first = 0; first < lineup_.count; first += kSlotsPerWord) {
      uint32_t bits = ~0U >> (kSlotsPerWord - std::min(lineup_.count - first, kSlotsPerWord));
      if constexpr (kRule != Rule::kConfidence) {
        const uint32_t* words = scratch_.candidates + first / kSlotsPerWord * stride_;
        const int32_t* cells = scratch_.tap_cells + left;
        bits = 0;
        for (int lane = 0; lane < LaneCount(); ++lane) bits |= words[cells[lane]];
      }
      for (; bits != 0; bits &= bits - 1, ++count) {
        const int slot = scratch_.listed[count] = first + LowestBit(bits);
        float* edge = scratch_.vectors + int64_t{count} * 2 * kMostLanes;
        for (const float* row : {above_ + slot * stride_, below_ + slot * stride_}) {
          hn::Store(lanes::MixLanes(kFloats, Pick(kFloats, row, left), Pick(kFloats, row + 1, left), fraction), kFloats,
                    edge);
          edge += kMostLanes;
        }
      }
    }
    return count;
  }

  [[nodiscard]] HWY_INLINE Floats Sample(int candidate, Floats fraction) const {
    const float* edges = scratch_.vectors + int64_t{candidate} * 2 * kMostLanes;
    return lanes::MixLanes(kFloats, hn::Load(kFloats, edges), hn::Load(kFloats, edges + kMostLanes), fraction);
  }

  HWY_INLINE void Compete(int candidates, int left, int width, int row) const {
    const auto fraction = hn::Set(kFloats, fractions_[row]);
    const auto zero = hn::Zero(kFloats);
    auto best = hn::Set(kFloats, -INFINITY);
    auto winners = hn::Set(kInts, kNoSlot);
    auto winning_samples = best;
    for (int candidate = 0; candidate < candidates; ++candidate) {
      const int slot = scratch_.listed[candidate];
      const auto samples = Sample(candidate, fraction);
      auto strengths = samples;
      if constexpr (kQueries) {
        strengths = hn::Mul(hn::Set(kFloats, contenders_[slot].weight), lanes::OneOverSigmoidLanes(kFloats, samples));
        scratch_.tallies[slot].own +=
            hn::CountTrue(kFloats, hn::And(hn::Ge(samples, zero), hn::FirstN(kFloats, width)));
      }
      const auto wins = hn::Gt(strengths, best);
      best = hn::Max(best, strengths);
      winners = hn::IfThenElse(hn::RebindMask(kInts, wins), hn::Set(kInts, slot), winners);
      winning_samples = hn::IfThenElse(wins, samples, winning_samples);
    }
    const auto owned = hn::RebindMask(kInts, hn::Ge(winning_samples, zero));
    Write(kQueries && !contest_.fill ? hn::IfThenElse(owned, winners, hn::Set(kInts, kNoSlot)) : winners, left, width,
          row, 1);
    if (counts_) Count(winners, static_cast<uint32_t>(lanes::BitsOf(kInts, owned)), false, left, width, row, 1);
    if constexpr (kRule == Rule::kConfidence) {
      auto total = zero;
      for (int candidate = 0; candidate < candidates; ++candidate)
        total = hn::Add(total, Mass(Sample(candidate, fraction), best));
      const auto shares = hn::IfThenElseZero(hn::Gt(total, zero),
                                             hn::Div(contest_.maps_are_logits ? hn::Set(kFloats, 1) : best, total));
      hn::StoreN(shares, kFloats, contest_.confidence + PositionOf(left, row), width);
    }
  }

  [[nodiscard]] HWY_INLINE Floats Mass(Floats samples, Floats largest) const {
    return contest_.maps_are_logits ? lanes::FloatExpLanes(kFloats, hn::Sub(samples, largest)) : samples;
  }

  [[nodiscard]] int64_t PositionOf(int left, int row) const {
    return band_.image * contest_.canvas.pixels() + int64_t{top_ + row} * contest_.canvas.width + left;
  }

  template <class D>
  HWY_INLINE void WriteAs(D d, hn::Vec<D> slots, int64_t position, int width, int rows) const {
    const int pitch = contest_.canvas.width;
    auto* to = static_cast<hn::TFromD<D>*>(contest_.slots) + position;
    for (int row = 0; row < rows; ++row, to += pitch) {
      width == LaneCount() ? hn::StoreU(slots, d, to) : hn::StoreN(slots, d, to, width);
    }
  }

  HWY_INLINE void Write(Ints slots, int left, int width, int first_row, int rows) const {
    const int64_t position = PositionOf(left, first_row);
    if (kQueries || !contest_.slots_are_bytes) return WriteAs(kInts, slots, position, width, rows);
    const hn::Rebind<uint8_t, IntTag> bytes;
    WriteAs(bytes, hn::DemoteTo(bytes, slots), position, width, rows);
  }

  // Counts `rows` equal rows of a strip. Compete has counted the own pixels of one that was not decided.
  HWY_INLINE void Count(Ints winners, uint32_t owned, bool is_decided, int left, int width, int first_row,
                        int rows) const {
    HWY_ALIGN int32_t slots[kMostLanes];
    hn::Store(winners, kInts, slots);
    for (uint32_t pending = (1U << width) - 1; pending != 0;) {
      const int slot = slots[LowestBit(pending)];
      const auto won = static_cast<uint32_t>(lanes::BitsOf(kInts, hn::Eq(winners, hn::Set(kInts, slot)))) & pending;
      pending &= ~won;
      if (slot == kNoSlot) continue;
      const auto area = static_cast<uint32_t>(std::popcount(won) * rows);
      if constexpr (kQueries) {
        QueryTally tally{area, is_decided ? area : 0, static_cast<uint32_t>(std::popcount(won & owned) * rows), {}};
        tally.SetExtent(left, contest_.fill ? won : won & owned, top_ + first_row, ~0U >> (kMostRows - rows));
        scratch_.tallies[slot].Add<NonAtomic>(tally);
      } else {
        scratch_.tallies[slot].won += area;
      }
    }
  }

  void AddTallies() const {
    const int64_t first = contest_.FirstSlot(band_.image);
    for (int slot = 0; counts_ && slot < lineup_.count; ++slot) {
      const QueryTally& tally = scratch_.tallies[slot];
      if (tally.empty()) continue;
      kQueries ? contest_.tallies[first + slot].Add<Atomic>(tally)
               : contest_.areas[first + slot].Add<Atomic>({tally.won});
    }
  }

  const Band& band_;
  const Contest& contest_;
  BandScratch scratch_;
  const int64_t stride_;
  const Lineup lineup_;
  const Contender* const contenders_;
  const bool counts_;
  Checkpoints checkpoints_;
  // The two rows of cells, and the rows of pixels between them that the strips cover.
  const float* above_ = nullptr;
  const float* below_ = nullptr;
  int top_ = 0;
  int rows_ = 0;
  float fractions_[kMostRows] = {};
};

void PaintBand(const Band& band) {
  if (band.contest.rule == Rule::kClasses) return BandPainter<Rule::kClasses>(band).Paint();
  if (band.contest.rule == Rule::kQueries) return BandPainter<Rule::kQueries>(band).Paint();
  BandPainter<Rule::kConfidence>(band).Paint();
}

}  // namespace aftermath::label_maps::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aftermath::label_maps {

HWY_EXPORT(PaintBand);

void PaintBand(const Band& band) { HWY_DYNAMIC_DISPATCH(PaintBand)(band); }

}  // namespace aftermath::label_maps
#endif
