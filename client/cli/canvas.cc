#include "client/cli/canvas.h"

#include <algorithm>
#include <cmath>

#include "client/cli/failure.h"
#include "client/cli/font.h"

namespace aftermath::cli {
namespace {

constexpr int64_t kLongestSide = 1 << 14;

int CheckedSide(int64_t side, int64_t width, int64_t height) {
  if (side < 1 || side > kLongestSide) {
    Fail("the picture is {}x{}; each side must be from 1 to {} pixels", width, height, kLongestSide);
  }
  return static_cast<int>(side);
}

int Clip(float coordinate, int side) { return static_cast<int>(std::fmin(std::fmax(coordinate, 0), side)); }

// Calls `visit` with each letter's glyph and its distance from the first, and returns the width of them all.
template <class Visit>
float ForEachGlyph(std::string_view text, const Visit& visit) {
  constexpr float kSpacing = 1.6F;
  float start = 0;
  for (const unsigned char byte : text) {
    if ((byte & 0xc0) == 0x80) continue;  // Continues a UTF-8 letter.
    const Glyph glyph = GlyphOf(static_cast<char>(byte));
    visit(glyph, start);
    start += static_cast<float>(glyph.width) + kSpacing;
  }
  return std::max(start - kSpacing, 0.0F);
}

}  // namespace

Color Mix(Color from, Color to, float share) {
  const auto mix = [&](float a, float b) { return static_cast<uint8_t>(std::lround(a + (b - a) * share)); };
  return {mix(from.red, to.red), mix(from.green, to.green), mix(from.blue, to.blue)};
}

Canvas::Canvas(int64_t width, int64_t height, Color color)
    : width_(CheckedSide(width, width, height)),
      height_(CheckedSide(height, width, height)),
      pixels_(width * height, color) {}

Canvas Canvas::Enlarged(int factor) const {
  Canvas large(int64_t{width_} * factor, int64_t{height_} * factor);
  for (int y = 0; y < large.height_; ++y) {
    for (int x = 0; x < large.width_; ++x) large.at(x, y) = at(x / factor, y / factor);
  }
  return large;
}

// `coverage` says how much of the pixel with a given centre takes the colour.
template <class Coverage>
void Canvas::Paint(Point top_left, Point bottom_right, Color color, const Coverage& coverage) {
  const int right = Clip(std::round(bottom_right.x), width_);
  const int bottom = Clip(std::round(bottom_right.y), height_);
  for (int y = Clip(std::round(top_left.y), height_); y < bottom; ++y) {
    for (int x = Clip(std::round(top_left.x), width_); x < right; ++x) {
      const float share = coverage(Point{static_cast<float>(x) + 0.5F, static_cast<float>(y) + 0.5F});
      if (share > 0) at(x, y) = Mix(at(x, y), color, std::min(share, 1.0F));
    }
  }
}

void Canvas::Fill(Point top_left, Point bottom_right, Color color, float opacity) {
  Paint(top_left, bottom_right, color, [&](Point) { return opacity; });
}

void Canvas::Line(Point from, Point to, float thickness, Color color) {
  const float reach = thickness / 2 + 0.5F;
  const Point along{to.x - from.x, to.y - from.y};
  const float squared_length = std::max(along.x * along.x + along.y * along.y, 1e-6F);
  Paint({std::min(from.x, to.x) - reach, std::min(from.y, to.y) - reach},
        {std::max(from.x, to.x) + reach, std::max(from.y, to.y) + reach}, color, [&](Point pixel) {
          const Point offset{pixel.x - from.x, pixel.y - from.y};
          const float nearest = std::clamp((offset.x * along.x + offset.y * along.y) / squared_length, 0.0F, 1.0F);
          return reach - std::hypot(offset.x - nearest * along.x, offset.y - nearest * along.y);
        });
}

void Canvas::Text(Point top_left, std::string_view text, float size, Color color) {
  constexpr float kStrokeUnits = 0.8F;
  const float unit = size / Glyph::kBaseline;
  ForEachGlyph(text, [&](const Glyph& glyph, float start) {
    const auto place = [&](Point point) {
      return Point{top_left.x + (start + point.x) * unit, top_left.y + point.y * unit};
    };
    for (const auto& [from, to] : glyph.lines) Line(place(from), place(to), kStrokeUnits * unit, color);
  });
}

float Canvas::TextWidth(std::string_view text, float size) {
  return ForEachGlyph(text, [](const Glyph&, float) {}) * size / Glyph::kBaseline;
}

}  // namespace aftermath::cli
