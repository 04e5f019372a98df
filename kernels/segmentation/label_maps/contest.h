// What semantic_map and panoptic_queries share: at each pixel of an image, the channels of a small map compete by their
// samples, and the lowest wins a tie.
//
// A quad is a cell with its neighbours to the right and below. Both back ends take two steps:
// 1. Find each quad's candidates. Some channel is at least `least` at all four corners, so one that stays below a
// cutoff
//    just under `least` wins nowhere in the quad. A quad with one candidate is decided.
// 2. Paint the pixels of decided quads without sampling, and sample only the candidates in the others.
// The cutoff allows for rounding, so any candidates beyond those give the same answer as sampling every channel.
#pragma once

#include <cstdint>

#include "kernels/core/element.h"
#include "kernels/core/report.h"
#include "kernels/primitives/bits.h"
#include "kernels/primitives/canvas.h"
#include "kernels/primitives/float_exp.h"
#include "kernels/primitives/resampling.h"
#include "kernels/segmentation/panoptic/bounding_box.h"

namespace aftermath::label_maps {

// In the order of the steps that find them. Each comment says what Fault::position holds.
enum class FaultKind : uint8_t {
  kPlacement,       // See BatchPlacement::Check.
  kCanvas,          // See Canvas::Check.
  kNanClassLogit,   // At an element.
  kNanCell,         // At an element.
  kNumberTooLarge,  // At image << panoptic::kClassBits | class.
  kLabelTooLarge,   // Likewise.
};

// [images, channels, height, width], or with the channels last. One image has fewer than 2^31 elements.
struct SmallMaps {
  AnyArray values;
  int channels;
  int height;
  int width;
  bool channels_last;

  [[nodiscard]] AFTERMATH_HD int cells() const { return height * width; }
  [[nodiscard]] AFTERMATH_HD int cell_stride() const { return channels_last ? channels : 1; }
  [[nodiscard]] AFTERMATH_HD int channel_stride() const { return channels_last ? 1 : cells(); }
  [[nodiscard]] AFTERMATH_HD int64_t Position(int image, int channel, int cell) const {
    return int64_t{image} * channels * cells() + (channel * channel_stride() + cell * cell_stride());
  }
};

// A query that competes. Its place among those of its image is its slot; a class's slot is its channel.
struct alignas(16) Contender {
  int channel;
  int class_id;
  float score;
  float weight;

  static AFTERMATH_HD Contender Of(int channel, int class_id, float score) {
    return {channel, class_id, score, -0x1p-20F / score};  // The scale keeps every strength finite.
  }

  // Orders queries as score times sigmoid does, without a division.
  [[nodiscard]] AFTERMATH_HD float Strength(float sample) const { return weight * OneOverSigmoid(sample); }
};

// The contenders of one image.
struct Lineup {
  int count;
  float slack;  // A better score cannot make up for a negative sample that is this much lower than another's.

  // Below zero, the sigmoid's logarithm rises at least half as fast as its argument. And ln r <= (r - 1) / sqrt(r).
  static AFTERMATH_HD Lineup Of(int count, float lowest_score, float highest_score) {
    constexpr float kForRounding = 1.0F / 64;
    const float ratio = count > 0 ? highest_score / lowest_score : 1;
    return {count, 2 * (ratio - 1) / sqrtf(ratio) + kForRounding};
  }

  // It is below zero, so that every query which owns a pixel of the quad is a candidate, and has that pixel counted.
  [[nodiscard]] AFTERMATH_HD float Cutoff(float least) const {
    const float cutoff = SurelyBelow(Min(least, 0.0F) - slack);
    return cutoff < -float_exp::kReach ? -INFINITY : cutoff;
  }
};

// Counts of a slot's pixels. Both kinds start as zeros, and are added with one of the structs of atomics.h.
struct ClassTally {
  uint32_t won;

  [[nodiscard]] AFTERMATH_HD bool empty() const { return won == 0; }

  template <class Update>
  AFTERMATH_HD void Add(const ClassTally& other) {
    Update::Add(won, other.won);
  }
};

struct QueryTally {
  uint32_t won;
  uint32_t own;
  uint32_t won_and_own;
  panoptic::BoundingBox box;  // Of the pixels that it paints.

  [[nodiscard]] AFTERMATH_HD bool empty() const { return (won | own) == 0; }

  // The painted pixels are in the columns and rows of these bits, which count from (left, top).
  AFTERMATH_HD void SetExtent(int left, uint32_t columns, int top, uint32_t rows) {
    if (columns == 0) return;
    box.inverted_x1 = ~static_cast<uint32_t>(left + LowestBit(columns));
    box.inverted_y1 = ~static_cast<uint32_t>(top + LowestBit(rows));
    box.x2 = left + HighestBit(columns) + 1;
    box.y2 = top + HighestBit(rows) + 1;
  }

  template <class Update>
  AFTERMATH_HD void Add(const QueryTally& other) {
    Update::Add(won, other.won);
    Update::Add(own, other.own);
    Update::Add(won_and_own, other.won_and_own);
    box.Include<Update>(other.box);
  }
};

enum class Rule : uint8_t {
  kClasses,     // The largest sample wins.
  kConfidence,  // Likewise, and every pixel gets a confidence, which takes all the samples.
  kQueries,     // The largest Contender::Strength wins.
};

inline constexpr int kNoSlot = -1;  // For a quad that is not decided, and for a void pixel. As a byte it is 255.
inline constexpr int kSlotsPerWord = 32;

struct Contest {
  Rule rule;
  int images;
  SmallMaps maps;
  BatchPlacement placement;
  Canvas canvas;
  Report* report;

  void* slots;  // [images, canvas]: each pixel's winner.
  bool slots_are_bytes;
  int32_t* map_sizes;  // [images, 2]

  ClassTally* areas;  // Optional, [images, channels].
  float* confidence;  // [images, canvas]
  bool maps_are_logits;

  // Only for Rule::kQueries.
  const Lineup* lineups;        // [images]
  const Contender* contenders;  // [images, channels]
  QueryTally* tallies;          // [images, channels], zeroed beforehand.
  bool fill;                    // A query paints all that it wins, and not only what it also owns.

  [[nodiscard]] AFTERMATH_HD int64_t FirstSlot(int image) const { return int64_t{image} * maps.channels; }

  // Checks an image's placement and writes its size. Whatever is wrong, the pixels with samples lie within the canvas.
  [[nodiscard]] AFTERMATH_HD ImageSampler SetUp(int image) const {
    placement.Check(image, *report, FaultKind::kPlacement);
    const ImagePlacement place = placement.Of(image);
    canvas.Check(image, place, *report, FaultKind::kCanvas);
    map_sizes[int64_t{2} * image] = place.y.size;
    map_sizes[int64_t{2} * image + 1] = place.x.size;
    ImageSampler sampler = ImageSampler::Of(place, maps.height, maps.width);
    KeepWithin(sampler.x, canvas.width);
    KeepWithin(sampler.y, canvas.height);
    return sampler;
  }

  // A pixel's confidence is its winner's share of the sum of these over all channels, in their order.
  [[nodiscard]] AFTERMATH_HD float Mass(float sample, float largest) const {
    return maps_are_logits ? FloatExp(sample - largest) : sample;
  }

 private:
  static AFTERMATH_HD void KeepWithin(AxisSampler& sampler, int pixels) {
    sampler.end_pixel = Min(sampler.end_pixel, pixels);
    sampler.first_pixel = Min(sampler.first_pixel, sampler.end_pixel);
  }
};

}  // namespace aftermath::label_maps
