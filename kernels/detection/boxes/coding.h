// What the four numbers of a box mean, and how a head's raw numbers become a box in the input's pixels.
#pragma once

#include <cstdint>

#include "kernels/core/portable.h"
#include "kernels/primitives/elementary.h"

namespace aftermath::detection {

enum class BoxFormat : uint8_t { kXyxy, kXywh, kCxcywh, kCxcywhr };

// In BoxFormat::kXyxy the last two are the far corner.
struct alignas(16) BoxValues {
  float x, y, width, height;
};

enum class BoxCoding : uint8_t {
  kNone,
  kFractions,    // Of the input's width and height.
  kGridOffsets,  // YOLOX: the centre's offset from the anchor's grid cell, and the logarithm of the size, in cells.
};

// Boxes are decoded when they are read, so only those of candidates ever are.
struct BoxDecoder {
  // The anchors of kGridOffsets are the cells of three grids over the input, finest first and row by row.
  static constexpr int kFinestStride = 8;
  static constexpr int kCoarsestStride = 32;

  BoxCoding coding;
  int input_height;
  int input_width;

  [[nodiscard]] int64_t GridAnchors() const {
    int64_t anchors = 0;
    for (int stride = kFinestStride; stride <= kCoarsestStride; stride *= 2) anchors += GridCells(stride);
    return anchors;
  }

  // A keypoint's x (axis 0) or y.
  [[nodiscard]] AFTERMATH_HD float DecodePoint(float raw, int axis) const {
    return coding == BoxCoding::kFractions ? raw * static_cast<float>(axis == 0 ? input_width : input_height) : raw;
  }

  // Not for BoxCoding::kNone.
  [[nodiscard]] AFTERMATH_HD_RARE BoxValues Decode(int anchor, BoxValues raw) const {
    if (coding == BoxCoding::kFractions) {
      return {DecodePoint(raw.x, 0), DecodePoint(raw.y, 1), DecodePoint(raw.width, 0), DecodePoint(raw.height, 1)};
    }
    int stride = kFinestStride;
    for (; stride < kCoarsestStride && anchor >= GridCells(stride); stride *= 2) {
      anchor -= static_cast<int>(GridCells(stride));
    }
    const int row = anchor / CeilDiv(input_width, stride);
    const int column = anchor % CeilDiv(input_width, stride);
    const auto pixels = static_cast<float>(stride);
    return {(raw.x + static_cast<float>(column)) * pixels, (raw.y + static_cast<float>(row)) * pixels,
            Exp(raw.width) * pixels, Exp(raw.height) * pixels};
  }

 private:
  [[nodiscard]] AFTERMATH_HD int64_t GridCells(int stride) const {
    return int64_t{CeilDiv(input_height, stride)} * CeilDiv(input_width, stride);
  }
};

}  // namespace aftermath::detection
