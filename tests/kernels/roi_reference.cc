#include "tests/kernels/roi_reference.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

namespace aftermath::test {
namespace {

double Bilinear(const Plane& plane, double y, double x) {
  y = std::clamp<double>(y, 0, plane.height - 1);
  x = std::clamp<double>(x, 0, plane.width - 1);
  const int top = static_cast<int>(y);
  const int left = static_cast<int>(x);
  const int bottom = std::min(top + 1, plane.height - 1);
  const int right = std::min(left + 1, plane.width - 1);
  const double down = y - top;
  const double across = x - left;
  return (1 - down) * ((1 - across) * plane.At(top, left) + across * plane.At(top, right)) +
         down * ((1 - across) * plane.At(bottom, left) + across * plane.At(bottom, right));
}

// The first pixel of a bin, and the one after its last.
std::pair<int, int> PoolRange(float low, float high, float scale, int bin, int bins, int size) {
  const int start = static_cast<int>(std::round(low * scale));
  const int extent = std::max(static_cast<int>(std::round(high * scale)) - start + 1, 1);
  const float step = static_cast<float>(extent) / static_cast<float>(bins);
  return {std::clamp(start + static_cast<int>(std::floor(static_cast<float>(bin) * step)), 0, size),
          std::clamp(start + static_cast<int>(std::ceil(static_cast<float>(bin + 1) * step)), 0, size)};
}

std::vector<float> AlignPositions(float low, float high, const Bins& options, int bin, int bins) {
  const float shift = options.aligned ? 0.5F : 0;
  const float start = low * options.scale - shift;
  const float extent = high * options.scale - shift - start;
  const float step = (options.aligned ? extent : std::max(extent, 1.0F)) / static_cast<float>(bins);
  const int count = options.ratio > 0 ? options.ratio : static_cast<int>(std::ceil(step));
  std::vector<float> positions(std::max(count, 0));
  for (int i = 0; i < count; ++i) {
    positions[i] =
        start + static_cast<float>(bin) * step + (static_cast<float>(i) + 0.5F) * step / static_cast<float>(count);
  }
  return positions;
}

struct Point {
  double y;
  double x;
};

Point Between(Point from, Point to, double part) {
  return {from.y + part * (to.y - from.y), from.x + part * (to.x - from.x)};
}

double SquaredDistance(Point a, Point b) { return (a.y - b.y) * (a.y - b.y) + (a.x - b.x) * (a.x - b.x); }

double Slant(Point a, Point b) { return std::min(std::abs(a.y - b.y), std::abs(a.x - b.x)); }

}  // namespace

void PlainRoiPool(const Plane& plane, const Corners& box, const Bins& bins, std::vector<float>& pooled) {
  for (int bin = 0; bin < bins.height * bins.width; ++bin) {
    const auto [top, bottom] = PoolRange(box[1], box[3], bins.scale, bin / bins.width, bins.height, plane.height);
    const auto [left, right] = PoolRange(box[0], box[2], bins.scale, bin % bins.width, bins.width, plane.width);
    float best = top < bottom && left < right ? std::numeric_limits<float>::lowest() : 0;
    for (int y = top; y < bottom; ++y) {
      for (int x = left; x < right; ++x) best = std::max(best, plane.At(y, x));
    }
    pooled.push_back(best == 0 ? 0 : best);
  }
}

void PlainRoiAlign(const Plane& plane, const Corners& box, const Bins& bins, std::vector<float>& pooled) {
  const auto on_map = [](float position, int size) { return position >= -1 && position <= static_cast<float>(size); };
  for (int bin = 0; bin < bins.height * bins.width; ++bin) {
    const std::vector<float> rows = AlignPositions(box[1], box[3], bins, bin / bins.width, bins.height);
    const std::vector<float> columns = AlignPositions(box[0], box[2], bins, bin % bins.width, bins.width);
    double sum = 0;
    for (const float y : rows) {
      if (!on_map(y, plane.height)) continue;
      for (const float x : columns) sum += on_map(x, plane.width) ? Bilinear(plane, y, x) : 0;
    }
    pooled.push_back(static_cast<float>(sum / std::max(static_cast<double>(rows.size() * columns.size()), 1.0)));
  }
}

std::vector<double> PlainQuadSamples(const Plane& plane, const float* quad, int order, const Bins& grid, int bin) {
  std::array<Point, 4> corners{};
  std::array<double, 4> sides{};
  for (int i = 0; i < 4; ++i) corners[i] = {double{quad[2 * i]} * plane.height, double{quad[2 * i + 1]} * plane.width};
  for (int i = 0; i < 4; ++i) sides[i] = SquaredDistance(corners[i], corners[(i + 1) % 4]);
  if (std::ranges::min(sides) == 0) return {};
  if (order < 0) order = sides[0] + sides[2] > sides[1] + sides[3] ? 1 : 0;
  std::ranges::rotate(corners, corners.begin() + order);

  const auto corner = [&](int below, int beside) {
    const int row = bin / grid.width + below;
    const double across = (bin % grid.width + beside) / static_cast<double>(grid.width);
    return Between(Between(corners[0], corners[1], across), Between(corners[3], corners[2], across),
                   row / static_cast<double>(grid.height));
  };
  const Point a = corner(0, 0);
  const Point b = corner(0, 1);
  const Point c = corner(1, 1);
  const Point d = corner(1, 0);
  const int rows = static_cast<int>(std::max(Slant(a, d), Slant(b, c))) + 1;
  const int columns = static_cast<int>(std::max(Slant(a, b), Slant(d, c))) + 1;
  std::vector<double> samples;
  for (int row = 1; row <= rows; ++row) {
    const double y = Between(Between(a, b, 0.5), Between(d, c, 0.5), row / (rows + 1.0)).y;
    for (int column = 1; column <= columns; ++column) {
      samples.push_back(
          Bilinear(plane, y, Between(Between(a, d, 0.5), Between(b, c, 0.5), column / (columns + 1.0)).x));
    }
  }
  return samples;
}

Tensor RoiInputs::Noise(const Shape& shape, DType dtype) {
  std::vector<float> values(shape.elements());
  for (float& value : values) value = static_cast<float>(engine_()) * 0x1p-31F - 1;
  return Floats(shape, values, dtype);
}

Corners RoiInputs::Box(float height, float width) {
  const int kind = Int(0, 11);
  const float margin = kind < 3 ? 0.8F : 0;
  const float reach = OneOf({0.02F, 0.2F, 0.2F, 0.5F, 1.0F}) + margin;
  const float x = Real(-margin, 1 + margin - reach) * width;
  const float y = Real(-margin, 1 + margin - reach) * height;
  Corners box = {x, y, x + Real(0, reach) * width, y + Real(0, reach) * height};
  if (kind == 3) std::swap(box[0], box[2]);
  if (kind == 4) std::swap(box[1], box[3]);
  if (kind == 5) box = {x, y, x, y};
  if (kind == 6) std::ranges::transform(box, box.begin(), [](float value) { return std::round(2 * value) / 2; });
  if (kind == 7) box = {2 * width + 9, y, 3 * width + 9, box[3]};
  return box;
}

Tensor ChannelsLast(const Tensor& channels_first) {
  const Shape& shape = channels_first.shape;
  Tensor last{channels_first.dtype, {shape[0], shape[2], shape[3], shape[1]}, channels_first.bytes};
  const int64_t channels = shape[1];
  const int64_t pixels = shape[2] * shape[3];
  const int64_t count = shape.elements();
  const int size = SizeOf(last.dtype);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t to = (i / (channels * pixels) * pixels + i % pixels) * channels + i / pixels % channels;
    std::memcpy(&last.bytes[to * size], &channels_first.bytes[i * size], size);
  }
  return last;
}

testing::AssertionResult IsNear(const Tensor& actual, const std::vector<float>& expected, double tolerance) {
  const std::vector<float> values = actual.floats();
  if (values.size() != expected.size()) {
    return testing::AssertionFailure() << values.size() << " values, not " << expected.size();
  }
  const double rounding = (actual.dtype == DType::kFp16 ? 0x1p-11 : 0) + (actual.dtype == DType::kBf16 ? 0x1p-8 : 0);
  for (size_t i = 0; i < values.size(); ++i) {
    if (std::abs(values[i] - expected[i]) <= tolerance + rounding * std::abs(expected[i])) continue;
    return testing::AssertionFailure() << actual.shape.Unravel(static_cast<int64_t>(i)).ToString() << " of "
                                       << actual.shape.ToString() << " is " << values[i] << ", not " << expected[i];
  }
  return testing::AssertionSuccess();
}

}  // namespace aftermath::test
