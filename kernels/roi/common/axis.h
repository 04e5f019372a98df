// Which pixels each bin of a RoI reads. Max pooling and RoI Align are both separable: a bin reduces the pixels where
// its rows cross its columns. So the geometry is worked out for each axis, once for all channels.
//
// A tap is a row or column that a bin reads, with its weight. A record is one bin's taps along one axis, as they lie in
// a table. MaxAxis and MeanAxis have the same members, and every kernel is a template over the two.
#pragma once

#include <cfloat>
#include <cmath>
#include <cstdint>

#include "kernels/core/portable.h"
#include "kernels/primitives/bilinear.h"

namespace aftermath::roi {

struct Sampling {
  float scale = 1;
  int ratio = 0;  // Samples along a bin; 0 for about one a pixel.
  bool aligned = false;
};

struct alignas(8) Tap {
  int pixel;
  float weight;
};

// A coordinate on the map, kept small enough that no later step overflows.
AFTERMATH_HD float Scaled(float coordinate, float scale) { return Clamp(coordinate * scale, -1e30F, 1e30F); }

// roundf, which on the CPU is a library call.
AFTERMATH_HD float Round(float value) {
#ifdef __CUDA_ARCH__
  return roundf(value);
#else
  const auto rounded =
      static_cast<float>(static_cast<int>(Clamp(value + copysignf(0x1.fffffep-2F, value), -0x1p24F, 0x1p24F)));
  return fabsf(value) < 0x1p23F ? rounded : value;
#endif
}

AFTERMATH_HD int ClampToMap(float edge, int size) { return static_cast<int>(Clamp(edge, 0, static_cast<float>(size))); }

// A bin's samples along an axis, numbered from `first` to below `end`.
struct Samples {
  float origin;
  int first;
  int end;
};

// The taps of one sample. They lie on the map even if the sample does not, so reading them is always safe.
template <int kTaps>
struct Sample {
  Tap taps[kTaps];
  bool on_map;
};

// An axis of roi_pool: a bin is a run of whole pixels.
class MaxAxis {
 public:
  static constexpr bool kWeighted = false;
  static constexpr int kSampleTaps = 1;
  static constexpr float kIdentity = -FLT_MAX;

  // A NaN never wins.
  AFTERMATH_HD static float Reduce(float so_far, float value, float /*weight*/) {
#ifdef __CUDA_ARCH__
    return fmaxf(so_far, value);
#else
    return Max(so_far, value);
#endif
  }

  // Which of -0 and +0 wins depends on the order of the pixels, so this adds +0 to turn either into +0.
  AFTERMATH_HD static float Finish(float reduced, bool empty) { return empty ? 0 : reduced + 0.0F; }

  // Reads a record, which is one Tap that holds the first pixel and, in place of a weight, the number of pixels.
  struct Taps {
    int first;
    int count;

    AFTERMATH_HD explicit Taps(const Tap* record) : first(record->pixel), count(BitCast<int>(record->weight)) {}
    AFTERMATH_HD Tap operator[](int tap) const { return {first + tap, 1}; }
  };

  AFTERMATH_HD MaxAxis(float low, float high, int bins, int size, const Sampling& sampling)
      : start_(Round(Scaled(low, sampling.scale))),
        end_(Max(Round(Scaled(high, sampling.scale)), start_) + 1),
        bins_(bins),
        size_(size) {}

  // The samples of all bins along this axis, as the limit counts them.
  [[nodiscard]] AFTERMATH_HD double samples() const {
    return static_cast<double>(bins_) + (ClampToMap(end_, size_) - ClampToMap(start_, size_));
  }

  // No two taps are further apart than this.
  [[nodiscard]] AFTERMATH_HD int span() const { return ClampToMap(end_ - start_ + 1, size_); }

  [[nodiscard]] AFTERMATH_HD static int record_size() { return 1; }

  AFTERMATH_HD int Record(int bin, Tap* record, int /*room*/) const {
    const Samples samples = SamplesOf(bin);
    *record = {samples.first, BitCast<float>(Max(samples.end - samples.first, 0))};
    return 1;
  }

  [[nodiscard]] AFTERMATH_HD Samples SamplesOf(int bin) const {
    if (end_ - start_ >= kEnormous) {
      return {0, ClampToMap(static_cast<float>(floor(ExactEdge(bin))), size_),
              ClampToMap(static_cast<float>(ceil(ExactEdge(bin + 1))), size_)};
    }
    return {0, ClampToMap(start_ + floorf(Offset(bin)), size_), ClampToMap(start_ + ceilf(Offset(bin + 1)), size_)};
  }

  AFTERMATH_HD static Sample<kSampleTaps> At(const Samples& /*samples*/, int number) { return {{{number, 1}}, true}; }

  template <class Visit>
  AFTERMATH_HD void ForEachTap(int bin, const Visit& visit) const {
    const Samples samples = SamplesOf(bin);
    for (int pixel = samples.first; pixel < samples.end; ++pixel) visit(Tap{pixel, 1});
  }

 private:
  // FP32 counts whole pixels up to here.
  static constexpr float kEnormous = 0x1p24F;

  [[nodiscard]] AFTERMATH_HD float Offset(int edge) const {
    return static_cast<float>(edge) * ((end_ - start_) / static_cast<float>(bins_));
  }

  [[nodiscard]] AFTERMATH_HD double ExactEdge(int edge) const {
    return (double{start_} * (bins_ - edge) + double{end_} * edge) / bins_;
  }

  float start_;
  float end_;  // Exclusive.
  int bins_;
  int size_;
};

// An axis of RoI Align: a bin is the mean of evenly spaced bilinear samples. Samples that share a pixel share its tap,
// so a bin has no more taps than pixels.
class MeanAxis {
 public:
  static constexpr bool kWeighted = true;
  static constexpr int kSampleTaps = 2;
  static constexpr float kIdentity = 0;

  AFTERMATH_HD static float Reduce(float so_far, float value, float weight) {
#ifdef __CUDA_ARCH__
    return fmaf(value, weight, so_far);
#else
    return so_far + value * weight;
#endif
  }

  AFTERMATH_HD static float Finish(float reduced, bool empty) { return empty ? 0 : reduced; }

  // Reads a record, whose first Tap holds the number of those that follow.
  struct Taps {
    const Tap* taps;
    int count;

    AFTERMATH_HD explicit Taps(const Tap* record) : taps(record + 1), count(record->pixel) {}
    AFTERMATH_HD Tap operator[](int tap) const { return taps[tap]; }
  };

  AFTERMATH_HD MeanAxis(float low, float high, int bins, int size, const Sampling& sampling)
      : bins_(bins), size_(size), adaptive_(sampling.ratio == 0) {
    const float shift = sampling.aligned ? 0.5F : 0.0F;
    start_ = Scaled(low, sampling.scale) - shift;
    end_ = Scaled(high, sampling.scale) - shift;
    bin_size_ = (sampling.aligned ? end_ - start_ : Max(end_ - start_, 1.0F)) / static_cast<float>(bins);
    grid_ = adaptive_ ? Max(ceilf(bin_size_), 0.0F) : static_cast<float>(sampling.ratio);
    if (size == 0) grid_ = 0;
  }

  [[nodiscard]] AFTERMATH_HD double samples() const {
    if (!adaptive_) return bins_ * double{grid_};
    return static_cast<double>(bins_) + Max(ClampToMap(end_, size_) - ClampToMap(start_, size_), 0);
  }

  // No two taps are further apart than this.
  [[nodiscard]] AFTERMATH_HD int span() const {
    return Max(fabsf(start_), fabsf(end_)) > kEnormous ? size_ : ClampToMap(fabsf(end_ - start_) + 4, size_);
  }

  // Adaptive samples are at most a pixel apart; one more tap allows for rounding.
  [[nodiscard]] AFTERMATH_HD int record_size() const {
    return 1 + ClampToMap(adaptive_ ? grid_ + 3 : 2 * grid_, size_);
  }

  // Writes a bin's record, and returns how many of the `room` entries it used.
  AFTERMATH_HD int Record(int bin, Tap* record, int room) const {
    int used = 1;
    ForEachTap(bin, [&](const Tap& tap) {
      if (used < room) record[used++] = tap;
    });
    *record = {used - 1, 0};
    return used;
  }

  // Leaves out adaptive samples that are surely off the map, of which an enormous RoI has any number.
  [[nodiscard]] AFTERMATH_HD Samples SamplesOf(int bin) const {
    const float origin = start_ + static_cast<float>(bin) * bin_size_;
    if (!adaptive_ || grid_ <= kFewSamples) return {origin, 0, static_cast<int>(grid_)};
    constexpr float kMargin = 3;
    const float step = bin_size_ / grid_;
    const float first = Max(floorf((-kMargin - origin) / step), 0.0F);
    const float count =
        Min(grid_ - first, ceilf((static_cast<float>(size_) + kMargin - Max(origin, -kMargin)) / step) + 1);
    if (count <= 0) return {origin, 0, 0};
    if (first > kEnormous) return {-kMargin, 0, static_cast<int>(count)};
    return {origin, static_cast<int>(first), static_cast<int>(first + count)};
  }

  [[nodiscard]] AFTERMATH_HD Sample<kSampleTaps> At(const Samples& samples, int number) const {
    const float position = Position(samples.origin, number);
    const auto around = Neighbours::Of(position, size_);
    const float share = 1 / grid_;
    return {{{around.low, share * (1 - around.fraction)}, {around.high, share * around.fraction}}, OnMap(position)};
  }

  // Visits a bin's taps by ascending pixel, each pixel once.
  template <class Visit>
  AFTERMATH_HD void ForEachTap(int bin, const Visit& visit) const {
    const Samples samples = SamplesOf(bin);
    const float share = 1 / grid_;
    Tap low = {-1, 0};  // Samples are still adding to this tap and the next.
    float high_weight = 0;
    for (int i = samples.first; i < samples.end; ++i) {
      const float position = Position(samples.origin, bin_size_ < 0 ? samples.end - 1 - i : i);
      if (!OnMap(position)) continue;
      const auto around = Neighbours::Of(position, size_);
      if (low.pixel >= 0 && low.pixel != around.low) {
        visit(low);
        const bool adjacent = around.low == low.pixel + 1;
        if (!adjacent) visit(Tap{low.pixel + 1, high_weight});
        low.weight = adjacent ? high_weight : 0;
        high_weight = 0;
      }
      low = {around.low, low.weight + share * (1 - around.fraction)};
      high_weight += share * around.fraction;
    }
    if (low.pixel < 0) return;
    visit(low);
    if (low.pixel + 1 < size_) visit(Tap{low.pixel + 1, high_weight});
  }

 private:
  // Up to here FP32 places a sample to a fraction of a pixel.
  static constexpr float kEnormous = 0x1p20F;
  // Finding which of so few samples lie near the map would cost more than trying each.
  static constexpr float kFewSamples = 16;

  // The order of these operations is torchvision's, and decides the rounding.
  [[nodiscard]] AFTERMATH_HD float Position(float origin, int sample) const {
    return origin + (static_cast<float>(sample) + 0.5F) * bin_size_ / grid_;
  }

  // A sample that is not on the map counts as zero.
  [[nodiscard]] AFTERMATH_HD bool OnMap(float position) const {
    return position >= -1 && position <= static_cast<float>(size_);
  }

  float start_;
  float end_;
  float bin_size_;  // Negative for an inverted RoI that is aligned.
  float grid_;      // Samples along a bin.
  int bins_;
  int size_;
  bool adaptive_;
};

}  // namespace aftermath::roi
