// Paints each pixel with its winner. A thread takes a few pixels of a column, and a warp 32 neighbouring columns. The
// pixels of a column that lie in one quad share each candidate's two mixes along x, so a sample costs one more mix. The
// few quads with many candidates would keep the whole grid waiting, so candidates are loaded several at a time.
// Pixels are counted by each warp, summed in shared memory, and added to the image's tallies once for each block.
#include <type_traits>

#include "kernels/core/launch.cuh"
#include "kernels/primitives/atomics.h"
#include "kernels/primitives/reduce.cuh"
#include "kernels/segmentation/label_maps/gpu/corners.cuh"
#include "kernels/segmentation/label_maps/gpu/paint.h"

namespace aftermath::label_maps {
namespace {

constexpr int kThreads = Tiles::kWidth * Tiles::kThreadsDown;
constexpr int kBlocksPerMultiprocessor = 4;
constexpr int kCandidatesAtOnce = 3;      // More would not fit the registers.
constexpr int kSharedTallies = kThreads;  // Higher slots are counted straight in global memory.

template <Rule kRule>
using TallyOf = std::conditional_t<kRule == Rule::kQueries, QueryTally, ClassTally>;

template <class Tally>
struct BlockTallies {
  Tally* shared;
  Tally* global;

  __device__ Tally& operator[](int slot) const { return slot < kSharedTallies ? shared[slot] : global[slot]; }
};

// A quad's candidates, in ascending order.
class CandidateList {
 public:
  __device__ CandidateList(const uint32_t* words, int stride, int slots)
      : next_word_(words), stride_(stride), slots_(slots) {
    // Reading every word at once brings them all into the cache in the time of one.
    uint32_t any = 0;
#pragma unroll 8
    for (int word = 0; word * kSlotsPerWord < slots; ++word) any |= words[word * stride];
    if (any == 0) slots_ = 0;
  }

  // kNoSlot after the last.
  __device__ __forceinline__ int Take() {
    for (; bits_ == 0; next_word_ += stride_, end_ += kSlotsPerWord) {
      if (end_ >= slots_) return kNoSlot;
      bits_ = *next_word_;
    }
    const int slot = end_ - kSlotsPerWord + LowestBit(bits_);
    bits_ &= bits_ - 1;
    return slot;
  }

 private:
  const uint32_t* next_word_;
  int stride_;
  int slots_;
  int end_ = 0;  // Of the slots of the words that have been read.
  uint32_t bits_ = 0;
};

// One thread's pixels. Sets of them are bits, one for each row.
template <class T, Rule kRule>
class Column {
 public:
  static constexpr int kRows = Tiles::RowsPerThread(kRule);

  __device__ Column(const Contest& contest, int image, int x, int top)
      : contest_(contest), image_(image), x_(x), top_(top) {
    ForRows(kAllRows, [&](int row) {
      winner_[row] = kNoSlot;
      best_[row] = -INFINITY;
      confidence_[row] = 0;
    });
  }

  // The whole warp calls it.
  __device__ __forceinline__ void FindWinners(const Quads& quads, int slots,
                                              const BlockTallies<TallyOf<kRule>>& tallies) {
    const ImageSampler sampler = quads.samplers[image_];
    const bool is_inside = x_ >= sampler.x.first_pixel && x_ < sampler.x.end_pixel;
    const Tap across = Tap::Of(sampler.x, x_);
    // Each of the first lanes works out one row's tap for all.
    const int y = top_ + Lane();
    const Tap down = Tap::Of(sampler.y, y);
    ForRows(kAllRows, [&](int row) { fraction_[row] = __shfl_sync(kWholeWarp, down.fraction, row); });
    unsigned pending = __ballot_sync(kWholeWarp, y >= sampler.y.first_pixel && y < sampler.y.end_pixel) & kAllRows;

    const int cells = contest_.maps.cells();
    while (pending != 0) {
      const int quad_y = __shfl_sync(kWholeWarp, down.cell, LowestBit(pending));
      const unsigned rows = __ballot_sync(kWholeWarp, down.cell == quad_y) & pending;
      pending &= ~rows;
      if (!is_inside) continue;
      const int cell = quad_y * contest_.maps.width + across.cell;
      const int winner = kRule == Rule::kConfidence ? kNoSlot : quads.winners[int64_t{image_} * cells + cell];
      if (winner != kNoSlot) {
        ForRows(rows, [&](int row) { winner_[row] = winner; });
        owned_ |= rows;
        continue;
      }
      const QuadReader<T> reader(contest_.maps, image_, quad_y, across.cell);
      CandidateList candidates(quads.candidates + int64_t{image_} * quads.words * cells + cell, cells, slots);
      while (CompeteSeveral(candidates, reader, across.fraction, rows, tallies)) {
      }
      if constexpr (kRule == Rule::kConfidence) FindConfidence(reader, across.fraction, rows);
    }
  }

  __device__ __forceinline__ void Write() const {
    const Canvas& canvas = contest_.canvas;
    if (x_ >= canvas.width || top_ >= canvas.height) return;
    const unsigned rows = (1U << Min(canvas.height - top_, kRows)) - 1;
    const int64_t start = image_ * canvas.pixels() + (top_ * canvas.width + x_);
    if (kRule != Rule::kQueries && contest_.slots_are_bytes) {
      uint8_t* slots = static_cast<uint8_t*>(contest_.slots) + start;
      ForRows(rows, [&](int row) { slots[row * canvas.width] = static_cast<uint8_t>(winner_[row]); });
    } else {
      int32_t* slots = static_cast<int32_t*>(contest_.slots) + start;
      const unsigned painted = Painted();
      ForRows(rows, [&](int row) { slots[row * canvas.width] = (painted >> row & 1) != 0 ? winner_[row] : kNoSlot; });
    }
    if constexpr (kRule == Rule::kConfidence) {
      ForRows(rows, [&](int row) { contest_.confidence[start + row * canvas.width] = confidence_[row]; });
    }
  }

  // The whole warp calls it, and counts one slot at a time, from the highest.
  __device__ __forceinline__ void Count(const BlockTallies<TallyOf<kRule>>& tallies) const {
    for (unsigned pending = kAllRows;;) {
      int highest = kNoSlot;
      ForRows(pending, [&](int row) { highest = Max(highest, winner_[row]); });
      const int slot = -WarpMin(-highest);
      if (slot == kNoSlot) return;
      unsigned won = 0;
      ForRows(kAllRows, [&](int row) { won |= winner_[row] == slot ? 1U << row : 0; });
      pending &= ~won;
      const TallyOf<kRule> tally = SumOverWarp(won);
      if (Lane() == 0) tallies[slot].template Add<Atomic>(tally);
    }
  }

 private:
  static constexpr bool kQueries = kRule == Rule::kQueries;
  static constexpr unsigned kAllRows = (1U << kRows) - 1;

  // Calls visit(row) for each bit of `rows`. Unrolling keeps the arrays that `visit` indexes in registers.
  template <class Visit>
  static __device__ __forceinline__ void ForRows(unsigned rows, const Visit& visit) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      if ((rows >> row & 1) != 0) visit(row);
    }
  }

  struct Edges {
    float top;
    float bottom;
  };

  static __device__ __forceinline__ Edges MixAcross(const Corners& corners, float fraction) {
    return {Mix(Saturate(corners.top_left), Saturate(corners.top_right), fraction),
            Mix(Saturate(corners.bottom_left), Saturate(corners.bottom_right), fraction)};
  }

  // Returns whether there may be more.
  __device__ __forceinline__ bool CompeteSeveral(CandidateList& candidates, const QuadReader<T>& reader, float across,
                                                 unsigned rows, const BlockTallies<TallyOf<kRule>>& tallies) {
    int slots[kCandidatesAtOnce];
    Corners corners[kCandidatesAtOnce] = {};
#pragma unroll
    for (int& slot : slots) slot = candidates.Take();
#pragma unroll
    for (int i = 0; i < kCandidatesAtOnce; ++i) {
      if (slots[i] != kNoSlot) corners[i] = reader(kQueries ? ContenderIn(slots[i]).channel : slots[i]);
    }
#pragma unroll
    for (int i = 0; i < kCandidatesAtOnce; ++i) {
      if (slots[i] == kNoSlot) return false;
      Compete(slots[i], MixAcross(corners[i], across), rows, tallies);
    }
    return true;
  }

  [[nodiscard]] __device__ __forceinline__ const Contender& ContenderIn(int slot) const {
    return contest_.contenders[contest_.FirstSlot(image_) + slot];
  }

  // Every row is sampled, so that no branch keeps one row waiting for another. A pixel that a query owns but does not
  // win is rare, and is counted here; Count adds those that it wins.
  __device__ __forceinline__ void Compete(int slot, const Edges& edges, unsigned rows,
                                          const BlockTallies<TallyOf<kRule>>& tallies) {
    unsigned own = 0;
    unsigned won = 0;
    ForRows(kAllRows, [&](int row) {
      float strength = Mix(edges.top, edges.bottom, fraction_[row]);
      own |= strength >= 0 ? 1U << row : 0;
      if constexpr (kQueries) strength = ContenderIn(slot).Strength(strength);
      const bool wins = (rows >> row & 1) != 0 && strength > best_[row];
      best_[row] = wins ? strength : best_[row];
      won |= wins ? 1U << row : 0;
      if constexpr (!kQueries) winner_[row] = wins ? slot : winner_[row];
    });
    if constexpr (kQueries) {
      if (const unsigned lost = own & rows & ~won; lost != 0) atomicAdd(&tallies[slot].own, __popc(lost));
      if (const unsigned taken = won & owned_; taken != 0) {
        ForRows(taken, [&](int row) { atomicAdd(&tallies[winner_[row]].own, 1); });
      }
      ForRows(won, [&](int row) { winner_[row] = slot; });
      owned_ = (owned_ & ~won) | (own & won);
    }
  }

  __device__ __forceinline__ void FindConfidence(const QuadReader<T>& reader, float across, unsigned rows) {
    for (int channel = 0; channel < contest_.maps.channels; ++channel) {
      const Edges edges = MixAcross(reader(channel), across);
      ForRows(rows, [&](int row) {
        confidence_[row] += contest_.Mass(Mix(edges.top, edges.bottom, fraction_[row]), best_[row]);
      });
    }
    ForRows(rows, [&](int row) {
      confidence_[row] = confidence_[row] > 0 ? contest_.Mass(best_[row], best_[row]) / confidence_[row] : 0;
    });
  }

  [[nodiscard]] __device__ __forceinline__ unsigned Painted() const {
    return kRule != Rule::kQueries || contest_.fill ? kAllRows : owned_;
  }

  // For lane 0.
  [[nodiscard]] __device__ __forceinline__ TallyOf<kRule> SumOverWarp(unsigned won) const {
    if constexpr (kRule == Rule::kQueries) {
      const auto won_and_own = static_cast<uint32_t>(WarpSum(__popc(won & owned_)));
      QueryTally tally{static_cast<uint32_t>(WarpSum(__popc(won))), won_and_own, won_and_own};
      const unsigned painted = won & Painted();
      const unsigned columns = __ballot_sync(kWholeWarp, painted != 0);
      tally.SetExtent(x_, columns, top_, WarpReduce(painted, cooperative_groups::bit_or<unsigned>()));
      return tally;
    } else {
      return {static_cast<uint32_t>(WarpSum(__popc(won)))};
    }
  }

  const Contest& contest_;
  int image_;
  int x_;
  int top_;
  float fraction_[kRows];
  int winner_[kRows];
  float best_[kRows];
  float confidence_[kRows];
  unsigned owned_ = 0;  // The pixels that their winners own.
};

struct TileRange {
  int first_image;
  unsigned first_tile;  // Within that image.
  unsigned per_image;
  unsigned across;
  int round;
  bool is_last;
};

template <class T, Rule kRule>
__global__ void __launch_bounds__(kThreads, kRule == Rule::kConfidence ? 1 : kBlocksPerMultiprocessor)
    Paint(const __grid_constant__ Contest contest, const __grid_constant__ Quads quads, TileRange range) {
  using Tally = TallyOf<kRule>;
  __shared__ Tally shared_tallies[kSharedTallies];
  LetNextKernelStart();
  const int image = range.first_image + static_cast<int>((range.first_tile + blockIdx.x) / range.per_image);
  const unsigned tile = (range.first_tile + blockIdx.x) % range.per_image;
  const auto x = static_cast<int>(tile % range.across * Tiles::kWidth + threadIdx.x % Tiles::kWidth);
  const auto top = static_cast<int>((tile / range.across * Tiles::kThreadsDown + threadIdx.x / Tiles::kWidth) *
                                    Column<T, kRule>::kRows);

  const bool counts = kRule == Rule::kQueries || contest.areas != nullptr;
  BlockTallies<Tally> tallies{shared_tallies, nullptr};
  if (counts) {
    if constexpr (kRule == Rule::kQueries) {
      tallies.global = contest.tallies + contest.FirstSlot(image);
    } else {
      tallies.global = contest.areas + contest.FirstSlot(image);
    }
    shared_tallies[threadIdx.x] = {};
    __syncthreads();
  }
  AwaitPreviousKernel();
  if (!range.is_last && blockIdx.x == 0 && threadIdx.x == 0) contest.report->Continue(range.round);

  Column<T, kRule> column(contest, image, x, top);
  column.FindWinners(quads, kRule == Rule::kQueries ? contest.lineups[image].count : contest.maps.channels, tallies);
  column.Write();
  if (!counts) return;
  column.Count(tallies);
  __syncthreads();
  const Tally tally = shared_tallies[threadIdx.x];
  if (!tally.empty()) tallies.global[threadIdx.x].template Add<Atomic>(tally);
}

}  // namespace

void EnqueuePaint(const Contest& contest, const Quads& quads, int round, const CudaContext& context) {
  const Tiles tiles(contest);
  const int64_t first = round * tiles.per_round;
  if (first >= tiles.count) return;
  const TileRange range{static_cast<int>(first / tiles.per_image),
                        static_cast<unsigned>(first % tiles.per_image),
                        static_cast<unsigned>(tiles.per_image),
                        static_cast<unsigned>(tiles.across),
                        round,
                        round + 1 == tiles.rounds()};
  const Grid grid{static_cast<unsigned>(Min(tiles.per_round, tiles.count - first)), kThreads, 0, true};
  VisitFloatType(contest.maps.values.dtype, [&]<class T>(T) {
    const auto of_classes = contest.rule == Rule::kClasses ? Paint<T, Rule::kClasses> : Paint<T, Rule::kConfidence>;
    Launch(contest.rule == Rule::kQueries ? Paint<T, Rule::kQueries> : of_classes, grid, context, contest, quads,
           range);
  });
}

}  // namespace aftermath::label_maps
