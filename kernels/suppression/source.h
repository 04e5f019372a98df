// Where a candidate's box, class and index come from. A candidate itself is only a sort key.
#pragma once

#include <cstdint>
#include <type_traits>

#include "kernels/core/element.h"
#include "kernels/suppression/geometry.h"

namespace aftermath::suppression {

// The score's ordered bits above the inverted class and index, so the largest key goes first.
using Key = uint64_t;

AFTERMATH_HD uint32_t ScoreBits(Key key) { return static_cast<uint32_t>(key >> 32); }

struct Candidate {
  int image;
  int label;
  int index;  // Within the image, as sent.
};

enum class BoxFormat : uint8_t { kXyxy, kXywh, kCxcywh, kCxcywhr, kYolox };

// YOLOX's anchors: the cells of three grids over the network's input, finest first.
struct YoloxGrids {
  static constexpr int kFinestStride = 8;
  static constexpr int kCoarsestStride = 32;

  int input_height;
  int input_width;

  [[nodiscard]] AFTERMATH_HD int64_t Cells(int stride) const {
    return int64_t{CeilDiv(input_height, stride)} * CeilDiv(input_width, stride);
  }

  [[nodiscard]] int64_t Anchors() const { return Cells(8) + Cells(16) + Cells(32); }

  // Turns offsets from the cell and logarithms of size into a centre and a size.
  AFTERMATH_HD void Decode(int anchor, float (&box)[4]) const {
    int stride = kFinestStride;
    for (; stride < kCoarsestStride && anchor >= Cells(stride); stride *= 2) anchor -= static_cast<int>(Cells(stride));
    const int row = anchor / CeilDiv(input_width, stride);
    const int column = anchor % CeilDiv(input_width, stride);
    box[0] = (box[0] + static_cast<float>(column)) * static_cast<float>(stride);
    box[1] = (box[1] + static_cast<float>(row)) * static_cast<float>(stride);
    for (int size = 2; size < 4; ++size) box[size] = Exp(box[size]) * static_cast<float>(stride);
  }
};

// A tensor that holds a row of values for each box.
struct BoxRows {
  AnyArray values;
  int64_t image_stride;
  int64_t box_stride;
  int64_t class_stride;
  int64_t value_stride;
};

struct Source {
  BoxRows boxes;
  BoxFormat format;
  int angle_column;
  YoloxGrids grids;
  int boxes_per_image;
  int index_bits;
  const int* first_box;  // Ragged batches: where each image starts, and where the last ends.
  AnyArray labels;       // May be too large for a key, which then holds saturated_label().
  AnyArray anchors;      // The index that each box had before its sender left others out.

  [[nodiscard]] AFTERMATH_HD int64_t FirstBox(int image) const {
    return first_box != nullptr ? first_box[image] : int64_t{image} * boxes_per_image;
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
      candidate.label = static_cast<int>(labels.Integer(FirstBox(image) + candidate.index) & INT32_MAX);
    }
    return candidate;
  }

  // The index by which the caller knows the box.
  [[nodiscard]] AFTERMATH_HD int64_t Name(const Candidate& candidate) const {
    return anchors ? anchors.Integer(FirstBox(candidate.image) + candidate.index) : candidate.index;
  }

  [[nodiscard]] AFTERMATH_HD int64_t Position(const BoxRows& rows, const Candidate& candidate, int column) const {
    const int64_t image_start =
        first_box != nullptr ? first_box[candidate.image] * rows.box_stride : candidate.image * rows.image_stride;
    return image_start + candidate.index * rows.box_stride + candidate.label * rows.class_stride +
           column * rows.value_stride;
  }

  [[nodiscard]] AFTERMATH_HD bool oriented() const { return format == BoxFormat::kCxcywhr; }

  [[nodiscard]] AFTERMATH_HD float Angle(const Candidate& candidate) const {
    return boxes.values.Float(Position(boxes, candidate, angle_column));
  }

  AFTERMATH_HD void LoadValues(const Candidate& candidate, float (&values)[4]) const {
    const int64_t first = Position(boxes, candidate, 0);
    const auto load = [&](const auto* typed) {
      for (int column = 0; column < 4; ++column) values[column] = Widen(typed[first + column * boxes.value_stride]);
    };
    // One branch on the type, so that the four loads are in flight together.
    if (boxes.values.dtype == DType::kFp32 && boxes.value_stride == 1 && first % 4 == 0) {
      const AxisBox whole = boxes.values.As<AxisBox>()[first / 4];
      std::memcpy(values, &whole, sizeof(whole));
    } else if (boxes.values.dtype == DType::kFp32) {
      load(boxes.values.As<float>());
    } else if (boxes.values.dtype == DType::kFp16) {
      load(boxes.values.As<Fp16>());
    } else {
      load(boxes.values.As<Bf16>());
    }
  }

  // In the order sent. An oriented box is left unrotated.
  [[nodiscard]] AFTERMATH_HD AxisBox Corners(const Candidate& candidate) const {
    float v[4];
    LoadValues(candidate, v);
    if (format == BoxFormat::kXyxy) return {v[0], v[1], v[2], v[3]};
    if (format == BoxFormat::kXywh) return {v[0], v[1], v[0] + v[2], v[1] + v[3]};
    if (format == BoxFormat::kYolox) grids.Decode(static_cast<int>(Name(candidate)), v);
    return {v[0] - v[2] / 2, v[1] - v[3] / 2, v[0] + v[2] / 2, v[1] + v[3] / 2};
  }

  [[nodiscard]] AFTERMATH_HD bool HasFiniteBox(const Candidate& candidate) const {
    const AxisBox box = Corners(candidate);
    return IsFinite(box.x1) && IsFinite(box.y1) && IsFinite(box.x2) && IsFinite(box.y2) &&
           (!oriented() || IsFinite(Angle(candidate)));
  }

  template <class Box>
  [[nodiscard]] AFTERMATH_HD Box Load(const Candidate& candidate) const {
    if constexpr (std::is_same_v<Box, AxisBox>) {
      const AxisBox box = Corners(candidate);
      return {Min(box.x1, box.x2), Min(box.y1, box.y2), Max(box.x1, box.x2), Max(box.y1, box.y2)};
    } else {
      float v[4];
      LoadValues(candidate, v);
      const Rotation rotation = RotationBy(Angle(candidate));
      return {v[0], v[1], fabsf(v[2]) / 2, fabsf(v[3]) / 2, rotation.cos, rotation.sin};
    }
  }
};

}  // namespace aftermath::suppression
