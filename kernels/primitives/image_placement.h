// Where the original image lies in a model's input. Boxes, keypoints, masks and maps all come back by this one rule:
// the whole image was mapped onto a rectangle of the input, which the caller gives or `Resize` stands for.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/core/element.h"
#include "kernels/core/report.h"

namespace aftermath {

enum class Resize : uint8_t { kLetterbox, kTopLeft, kStretch };

// On one axis, the image's `size` pixels cover `extent` of the input's pixels, from `start` on.
struct AxisPlacement {
  double start;
  double extent;
  int size;
  int input_size;  // 0 if the request does not give it.
};

struct ImagePlacement {
  AxisPlacement x;
  AxisPlacement y;

  // Whether both axes have one scale, but for rounding each extent to a whole pixel.
  [[nodiscard]] AFTERMATH_HD bool KeepsAspectRatio() const {
    return fabs(x.extent * y.size - y.extent * x.size) <= x.size + y.size;
  }
};

// The placement of each image of a batch.
struct BatchPlacement {
  static constexpr int kMaxSize = 1 << 24;  // A float holds every whole number up to this.
  static constexpr float kMinExtent = 1.0F / 1024;

  // What Check() can find. It is reported above the position of the element, so the lowest kind comes first.
  enum class Problem : uint8_t { kSize, kRect, kSkew };
  static constexpr int kPositionBits = 40;

  AnyArray sizes;  // [images, 2]: height and width. Without them, results stay in the model's coordinates.
  AnyArray rects;  // Optional, [images, 4]: x1, y1, x2, y2. They replace `resize`.
  int input_height;
  int input_width;
  Resize resize;
  bool must_keep_aspect_ratio;  // For oriented boxes, which unequal scales would skew.

  AFTERMATH_HD explicit operator bool() const { return static_cast<bool>(sizes); }

  // Values are forced into range, since the sender can change a shared input after Check().
  [[nodiscard]] AFTERMATH_HD_RARE ImagePlacement Of(int image) const {
    const int height = Size(image, 0);
    const int width = Size(image, 1);
    if (rects) return {FromRect(image, 0, width, input_width), FromRect(image, 1, height, input_height)};
    const double gain = Min(static_cast<double>(input_height) / height, static_cast<double>(input_width) / width);
    return {FromResize(gain, width, input_width), FromResize(gain, height, input_height)};
  }

  // Reports what is wrong with an image's size or rectangle as a fault of `kind`, for PlacementArguments::Explain.
  template <class Kind>
  AFTERMATH_HD void Check(int image, Report& report, Kind kind) const {
    const auto fail = [&](Problem problem, int64_t position) {
      report.Fail(kind, static_cast<int64_t>(problem) << kPositionBits | position);
    };
    for (int axis = 0; axis < 2; ++axis) {
      const int64_t position = int64_t{2} * image + axis;
      if (sizes.Integer(position) != Size(image, axis)) fail(Problem::kSize, position);
      if (!rects) continue;
      const int64_t low = int64_t{4} * image + axis;
      if (!IsCoordinate(rects.Float(low))) fail(Problem::kRect, low);
      if (!IsCoordinate(rects.Float(low + 2)) || rects.Float(low + 2) - rects.Float(low) < kMinExtent) {
        fail(Problem::kRect, low + 2);
      }
    }
    if (must_keep_aspect_ratio && !Of(image).KeepsAspectRatio()) fail(Problem::kSkew, image);
  }

 private:
  static AFTERMATH_HD bool IsCoordinate(float value) { return fabsf(value) <= kMaxSize; }

  [[nodiscard]] AFTERMATH_HD int Size(int image, int axis) const {
    return static_cast<int>(Min<int64_t>(Max<int64_t>(sizes.Integer(int64_t{2} * image + axis), 1), kMaxSize));
  }

  [[nodiscard]] AFTERMATH_HD AxisPlacement FromRect(int image, int axis, int size, int input_size) const {
    const auto edge = [&](int column) -> double {
      const float value = rects.Float(int64_t{4} * image + column);
      return IsCoordinate(value) ? value : 0;
    };
    const double start = edge(axis);
    return {start, Max<double>(edge(axis + 2) - start, kMinExtent), size, input_size};
  }

  // An odd pixel of padding goes after the image.
  [[nodiscard]] AFTERMATH_HD AxisPlacement FromResize(double gain, int size, int input_size) const {
    const double extent = resize == Resize::kStretch ? input_size : Max(rint(size * gain), 1.0);
    return {resize == Resize::kLetterbox ? floor((input_size - extent) / 2) : 0, extent, size, input_size};
  }
};

// Takes a model's coordinates on one axis to the image's pixels.
struct AxisMap {
  float unit;  // The input's pixels in one unit of the model's coordinates.
  float start;
  float extent;
  float size;

  // `normalized` coordinates are fractions of the input.
  static AFTERMATH_HD AxisMap Of(const AxisPlacement& axis, bool normalized) {
    return {normalized ? static_cast<float>(axis.input_size) : 1, static_cast<float>(axis.start),
            static_cast<float>(axis.extent), static_cast<float>(axis.size)};
  }

  [[nodiscard]] AFTERMATH_HD float scale() const { return unit * size / extent; }

  [[nodiscard]] AFTERMATH_HD float operator()(float coordinate, bool clip) const {
    const float pixel = (coordinate * unit - start) * size / extent;
    return clip ? Min(Max(pixel, 0.0F), size) : pixel;
  }
};

// Where the image's pixels on one axis sample a map of `cells` that covers the whole input.
struct AxisSampler {
  int first_pixel;  // The pixels from here up to `end_pixel` have their centres in the input. Others have no sample.
  int end_pixel;
  float origin;  // The position of `first_pixel`. Starting there keeps positions precise however far the image reaches.
  float step;
  float inverse_step;
  int first_cell;  // Samples stay within these cells, which hold some of the image and not only its padding.
  int last_cell;

  static AFTERMATH_HD AxisSampler Of(const AxisPlacement& axis, int cells) {
    const double input = axis.input_size;
    const double pixel = axis.extent / axis.size;  // In the input's pixels.
    const auto within = [](double value, int highest) {
      return static_cast<int>(Min<double>(Max(value, 0.0), highest));
    };
    const auto pixels_before = [&](double edge) { return within(ceil((edge - axis.start) / pixel - 0.5), axis.size); };
    const int first_pixel = pixels_before(0);
    return {first_pixel,
            pixels_before(input),
            static_cast<float>((axis.start + (first_pixel + 0.5) * pixel) * cells / input - 0.5),
            static_cast<float>(pixel * cells / input),
            static_cast<float>(axis.size * input / (axis.extent * cells)),
            within(axis.start * cells / input, cells - 1),
            within(ceil((axis.start + axis.extent) * cells / input) - 1, cells - 1)};
  }

  // In cells, whose centres are at whole numbers.
  [[nodiscard]] AFTERMATH_HD float Position(int pixel) const {
    return Min(Max(origin + static_cast<float>(pixel - first_pixel) * step, static_cast<float>(first_cell)),
               static_cast<float>(last_cell));
  }
  [[nodiscard]] AFTERMATH_HD int CellBefore(int pixel) const { return static_cast<int>(Position(pixel)); }
  [[nodiscard]] AFTERMATH_HD int CellAfter(int pixel) const { return Min(CellBefore(pixel) + 1, last_cell); }

  // The inverse of Position(), as a number of pixels after `first_pixel`.
  [[nodiscard]] AFTERMATH_HD float PixelsTo(float position) const { return (position - origin) * inverse_step; }
};

}  // namespace aftermath
