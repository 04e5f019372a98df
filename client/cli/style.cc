#include "client/cli/style.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace aftermath::cli {
namespace {

// In letter sizes. The wider margin below holds the letters' tails.
constexpr float kMargin = 0.4F;
constexpr float kLabelHeight = 1.9F;

float LongerSide(const Canvas& canvas) { return static_cast<float>(std::max(canvas.width(), canvas.height())); }

bool IsLight(Color color) { return 299 * color.red + 587 * color.green + 114 * color.blue > 140'000; }

}  // namespace

Color ClassColor(int64_t class_id) {
  constexpr double kSaturation = 0.72;
  const double sextant = 6 * std::fmod(0.02 + static_cast<double>(class_id & 0xffffff) * std::numbers::phi, 1);
  const double value = class_id % 3 == 2 ? 205 : 245;
  const auto channel = [&](int offset) {
    const double turn = std::fmod(offset + sextant, 6);
    return static_cast<uint8_t>(value * (1 - kSaturation * std::clamp(std::min(turn, 4 - turn), 0.0, 1.0)));
  };
  return {channel(5), channel(3), channel(1)};
}

int Enlargement(int64_t width, int64_t height) {
  constexpr int64_t kComfortableSide = 900;
  return static_cast<int>(std::max<int64_t>(1, kComfortableSide / std::max<int64_t>({width, height, 1})));
}

float LineThickness(const Canvas& canvas) { return std::max(2.0F, std::round(LongerSide(canvas) / 400)); }

Labeller::Labeller(Canvas& canvas)
    : canvas_(canvas), letter_size_(std::max(9.0F, std::round(LongerSide(canvas) / 90))) {}

Point Labeller::SizeOf(const std::string& text) const {
  return {Canvas::TextWidth(text, letter_size_) + 2 * kMargin * letter_size_, kLabelHeight * letter_size_};
}

bool Labeller::Write(Point top_left, const std::string& text, Color background) {
  const Point size = SizeOf(text);
  const auto inside = [](float start, float extent, int side) {
    return std::round(std::fmax(std::fmin(start, static_cast<float>(side) - extent), 0.0F));
  };
  const Point start{inside(top_left.x, size.x, canvas_.width()), inside(top_left.y, size.y, canvas_.height())};
  const Point end{start.x + size.x, start.y + size.y};
  const auto overlaps = [&](const Area& area) {
    return start.x < area.bottom_right.x && area.top_left.x < end.x && start.y < area.bottom_right.y &&
           area.top_left.y < end.y;
  };
  if (std::ranges::any_of(taken_, overlaps)) return false;
  taken_.push_back({start, end});
  canvas_.Fill(start, end, background);
  const float margin = std::floor(kMargin * letter_size_) + 0.5F;
  canvas_.Text({start.x + margin, start.y + margin}, text, letter_size_, IsLight(background) ? kInk : kPaper);
  return true;
}

}  // namespace aftermath::cli
