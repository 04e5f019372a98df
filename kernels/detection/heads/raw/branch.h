// Where the values of a raw head lie. A head has branches: classes, objectness, boxes and extra channels. Each is some
// channels of one tensor, or of a tensor for each level, in any order of axes, as floats or as quantised bytes.
#pragma once

#include <cstdint>

#include "kernels/core/schema.h"
#include "kernels/detection/heads/head.h"

namespace aftermath::detection {

struct Quantisation {
  float scale = 1;
  int zero_point = 0;

  [[nodiscard]] AFTERMATH_HD float OfByte(int byte) const { return static_cast<float>(byte - zero_point) * scale; }

  template <class T>
  [[nodiscard]] AFTERMATH_HD float Value(T element) const {
    if constexpr (sizeof(T) == 1) {
      return OfByte(element);
    } else {
      return Widen(element);
    }
  }
};

// Calls `visit` with a pointer to the elements of a float or quantised array.
template <class Visit>
AFTERMATH_HD auto VisitElements(const AnyArray& array, const Visit& visit) {
  if (array.dtype == DType::kFp32) return visit(array.As<float>());
  if (array.dtype == DType::kFp16) return visit(array.As<Fp16>());
  if (array.dtype == DType::kBf16) return visit(array.As<Bf16>());
  return array.dtype == DType::kInt8 ? visit(array.As<int8_t>()) : visit(array.As<uint8_t>());
}

// One tensor's part of a branch. Each of its cells has `slots` anchors. One of `cell_stride` and `channel_stride` is 1.
struct Part {
  // A fault's position has the tensor's place in Plan::inputs() above these bits.
  static constexpr int kPositionBits = 32;

  AnyArray values;
  Quantisation quantisation;
  int input;
  int size;  // Of the whole tensor.
  int first_anchor;
  int cells;
  int slots;
  int start;  // The position of the first anchor's first channel.
  int image_stride;
  int cell_stride;
  int slot_stride;
  int channel_stride;

  [[nodiscard]] AFTERMATH_HD int Position(int image, int cell, int slot) const {
    return start + image * image_stride + cell * cell_stride + slot * slot_stride;
  }
};

// One anchor's channels of a branch.
struct Row {
  const Part& part;
  int start;

  [[nodiscard]] AFTERMATH_HD int Position(int channel) const { return start + channel * part.channel_stride; }
  [[nodiscard]] AFTERMATH_HD Row From(int channel) const { return {part, Position(channel)}; }

  AFTERMATH_HD float operator[](int channel) const {
    return VisitElements(part.values,
                         [&](const auto* values) { return part.quantisation.Value(values[Position(channel)]); });
  }

  [[nodiscard]] AFTERMATH_HD BoxValues Box() const { return {(*this)[0], (*this)[1], (*this)[2], (*this)[3]}; }

  [[nodiscard]] AFTERMATH_HD int64_t FaultPosition(int channel) const {
    return int64_t{part.input} << Part::kPositionBits | Position(channel);
  }
};

struct CellAndSlot {
  int cell;
  int slot;
};

// Within a level, YOLOv5 numbers all the cells of one slot before those of the next. Others go cell by cell.
enum class Numbering : uint8_t { kByCell, kBySlot };

AFTERMATH_HD CellAndSlot Unravel(Numbering numbering, int anchor, int cells, int slots) {
  if (slots == 1) return {anchor, 0};
  return numbering == Numbering::kBySlot ? CellAndSlot{anchor % cells, anchor / cells}
                                         : CellAndSlot{anchor / slots, anchor % slots};
}

struct Branch {
  Part parts[kMaxLevels];
  int count;  // 0 if the head has no such branch.
  Numbering numbering;

  AFTERMATH_HD explicit operator bool() const { return count > 0; }

  AFTERMATH_HD Row operator[](Anchor anchor) const {
    int index = count - 1;
    while (anchor.index < parts[index].first_anchor) --index;
    const Part& part = parts[index];
    const CellAndSlot place = Unravel(numbering, anchor.index - part.first_anchor, part.cells, part.slots);
    return {part, part.Position(anchor.image, place.cell, place.slot)};
  }

  [[nodiscard]] AFTERMATH_HD int AnchorAt(const Part& part, int cell, int slot) const {
    return part.first_anchor + (numbering == Numbering::kBySlot ? slot * part.cells + cell : cell * part.slots + slot);
  }
};

// The levels of the feature pyramid, as ranges of the whole head's anchors.
struct Levels {
  int first_anchor[kMaxLevels];
  int count;

  [[nodiscard]] AFTERMATH_HD int Of(int64_t anchor) const {
    int level = count - 1;
    while (level > 0 && anchor < first_anchor[level]) --level;
    return level;
  }
};

}  // namespace aftermath::detection
