// A picture to draw on.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace aftermath::cli {

struct Color {
  uint8_t red = 0;
  uint8_t green = 0;
  uint8_t blue = 0;
};

// In pixels, from the top left corner of the top left pixel.
struct Point {
  float x = 0;
  float y = 0;
};

// `share` of `to`, and the rest of `from`.
Color Mix(Color from, Color to, float share);

// Whatever is drawn outside the picture is left out.
class Canvas {
 public:
  // Throws if the picture would be empty or enormous.
  Canvas(int64_t width, int64_t height, Color color = {});

  [[nodiscard]] int width() const { return width_; }
  [[nodiscard]] int height() const { return height_; }
  Color& at(int x, int y) { return pixels_[static_cast<size_t>(y) * width_ + x]; }
  [[nodiscard]] const Color& at(int x, int y) const { return pixels_[static_cast<size_t>(y) * width_ + x]; }

  // Each pixel becomes a square of `factor` a side.
  [[nodiscard]] Canvas Enlarged(int factor) const;

  void Fill(Point top_left, Point bottom_right, Color color, float opacity = 1);
  // Smooth, with round ends.
  void Line(Point from, Point to, float thickness, Color color);
  // `size` is the height of a capital letter. Letters beyond ASCII become question marks.
  void Text(Point top_left, std::string_view text, float size, Color color);
  static float TextWidth(std::string_view text, float size);

 private:
  template <class Coverage>
  void Paint(Point top_left, Point bottom_right, Color color, const Coverage& coverage);

  int width_;
  int height_;
  std::vector<Color> pixels_;
};

}  // namespace aftermath::cli
