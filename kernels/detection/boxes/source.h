// Where a candidate's box, class and index come from. Between stages a candidate is only a 64-bit sort key, and its box
// is read from the input when it is needed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "kernels/core/element.h"
#include "kernels/detection/boxes/coding.h"
#include "kernels/detection/boxes/geometry.h"

namespace aftermath::detection {

// Keeps positions in ints, which cost the GPU a third of what 64 bits do.
inline constexpr int64_t kMaxElements = 1 << 30;

// The score's ordered bits, above the inverted class and index. Descending keys are then in the contract's order.
using Key = uint64_t;

AFTERMATH_HD uint32_t ScoreBits(Key key) { return static_cast<uint32_t>(key >> 32); }
AFTERMATH_HD float ScoreOf(Key key) { return FromOrderedBits(ScoreBits(key)); }

inline constexpr int kKeysPrefetchedAhead = 16;

struct Candidate {
  int image;
  int label;
  int index;  // Within the image, as sent.
};

// The corners are not sorted, and an oriented box is not rotated.
AFTERMATH_HD AxisBox CornersOf(const BoxValues& v, BoxFormat format) {
  if (format == BoxFormat::kXyxy) return {v.x, v.y, v.width, v.height};
  if (format == BoxFormat::kXywh) return {v.x, v.y, v.x + v.width, v.y + v.height};
  return {v.x - v.width / 2, v.y - v.height / 2, v.x + v.width / 2, v.y + v.height / 2};
}

// A tensor that holds a row of values for each box. Like the scores, it has at most kMaxElements.
struct BoxRows {
  AnyArray values;
  int image_stride;
  int box_stride;
  int class_stride;
  int value_stride;
};

struct BoxSource {
  BoxRows boxes;
  BoxFormat format;
  int angle_column;
  BoxDecoder decoder;
  int boxes_per_image;
  int index_bits;
  const int* first_box;  // Ragged batches: where each image starts, and where the last ends.
  AnyArray labels;       // A label may be too large for a key, which then holds saturated_label().
  AnyArray anchors;      // The index that each box had before its sender left others out.

  [[nodiscard]] AFTERMATH_HD int FirstBox(int image) const {
    return first_box != nullptr ? first_box[image] : image * boxes_per_image;
  }

  // A box's element of `labels` or `anchors`.
  [[nodiscard]] AFTERMATH_HD_RARE int64_t OfBox(const AnyArray& numbers, int image, int index) const {
    return numbers.Integer(FirstBox(image) + index);
  }

  [[nodiscard]] AFTERMATH_HD int saturated_label() const { return static_cast<int>(~0U >> Max(index_bits, 1)); }

  [[nodiscard]] AFTERMATH_HD Key MakeKey(float score, const Candidate& candidate) const {
    const uint32_t label = Min(candidate.label, saturated_label());
    return Key{OrderedBits(score)} << 32 | ~(label << index_bits | static_cast<uint32_t>(candidate.index));
  }

  [[nodiscard]] AFTERMATH_HD Candidate Unpack(int image, Key key) const {
    const auto bits = static_cast<uint32_t>(~key);
    Candidate candidate{image, static_cast<int>(bits >> index_bits), static_cast<int>(bits & ((1U << index_bits) - 1))};
    if (labels && candidate.label == saturated_label()) {
      candidate.label = static_cast<int>(OfBox(labels, image, candidate.index) & INT32_MAX);
    }
    return candidate;
  }

  // The index by which the caller knows the box.
  [[nodiscard]] AFTERMATH_HD int64_t OriginalIndex(const Candidate& candidate) const {
    return anchors ? OfBox(anchors, candidate.image, candidate.index) : candidate.index;
  }

  [[nodiscard]] AFTERMATH_HD int Position(const BoxRows& rows, const Candidate& candidate, int column) const {
    const int image_start =
        first_box != nullptr ? first_box[candidate.image] * rows.box_stride : candidate.image * rows.image_stride;
    return image_start + candidate.index * rows.box_stride + candidate.label * rows.class_stride +
           column * rows.value_stride;
  }

  // For a CPU's loop over keys, whose boxes lie all over the input.
  [[gnu::always_inline]] void PrefetchBox(int image, Key key) const {
    if (!boxes.values) return;
    __builtin_prefetch(boxes.values.As<std::byte>() +
                       ptrdiff_t{Position(boxes, Unpack(image, key), 0)} * SizeOf(boxes.values.dtype));
  }

  [[nodiscard]] AFTERMATH_HD bool oriented() const { return format == BoxFormat::kCxcywhr; }

  [[nodiscard]] AFTERMATH_HD float Angle(const Candidate& candidate) const {
    return boxes.values.Float(Position(boxes, candidate, angle_column));
  }

  [[nodiscard]] AFTERMATH_HD BoxValues LoadRaw(const Candidate& candidate) const {
    if (!boxes.values) return {};  // Masks will give the boxes.
    const int first = Position(boxes, candidate, 0);
    const auto load = [step = boxes.value_stride](const auto* values) {
      return BoxValues{Widen(values[0]), Widen(values[step]), Widen(values[2 * step]), Widen(values[3 * step])};
    };
    // One branch on the type, so that the four loads are in flight together.
    if (boxes.values.dtype == DType::kFp16) return load(boxes.values.As<Fp16>() + first);
    if (boxes.values.dtype == DType::kBf16) return load(boxes.values.As<Bf16>() + first);
    if (boxes.value_stride == 1 && first % 4 == 0) return boxes.values.As<BoxValues>()[first / 4];
    return load(boxes.values.As<float>() + first);
  }

  [[nodiscard]] AFTERMATH_HD BoxValues LoadDecoded(const Candidate& candidate) const {
    const BoxValues raw = LoadRaw(candidate);
    return decoder.coding == BoxCoding::kNone ? raw : decoder.Decode(static_cast<int>(OriginalIndex(candidate)), raw);
  }

  [[nodiscard]] AFTERMATH_HD AxisBox Corners(const Candidate& candidate) const {
    const BoxValues v = LoadDecoded(candidate);
    return CornersOf(v, format);
  }

  [[nodiscard]] AFTERMATH_HD bool HasFiniteBox(const Candidate& candidate) const {
    const AxisBox box = Corners(candidate);
    // Zero times anything finite is zero; times anything else, NaN.
    return box.x1 * 0 + box.y1 * 0 + (box.x2 * 0 + box.y2 * 0) + (oriented() ? Angle(candidate) * 0 : 0) == 0;
  }

  template <class Box>
  [[nodiscard]] AFTERMATH_HD Box Load(const Candidate& candidate) const {
    if constexpr (!std::is_same_v<Box, ShapeOf<Box>>) {
      return {Load<ShapeOf<Box>>(candidate)};
    } else if constexpr (std::is_same_v<Box, AxisBox>) {
      const AxisBox box = Corners(candidate);
      return {Min(box.x1, box.x2), Min(box.y1, box.y2), Max(box.x1, box.x2), Max(box.y1, box.y2)};
    } else {
      const BoxValues v = LoadDecoded(candidate);
      const Rotation rotation = RotationBy(Angle(candidate));
      return {v.x, v.y, fabsf(v.width) / 2, fabsf(v.height) / 2, rotation.cos, rotation.sin};
    }
  }
};

}  // namespace aftermath::detection
