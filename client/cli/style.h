// The look that all pictures share.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "client/cli/canvas.h"

namespace aftermath::cli {

inline constexpr Color kInk = {24, 26, 32};
inline constexpr Color kPaper = {255, 255, 255};

// Classes with neighbouring numbers get distant hues.
Color ClassColor(int64_t class_id);

// By how much to enlarge a picture so that labels fit on it.
int Enlargement(int64_t width, int64_t height);

float LineThickness(const Canvas& canvas);

// Writes labels inside the picture, and leaves out any that would cover an earlier one.
class Labeller {
 public:
  explicit Labeller(Canvas& canvas);

  [[nodiscard]] Point SizeOf(const std::string& text) const;
  // Returns whether there was room.
  bool Write(Point top_left, const std::string& text, Color background);

 private:
  struct Area {
    Point top_left;
    Point bottom_right;
  };

  Canvas& canvas_;
  float letter_size_;
  std::vector<Area> taken_;
};

}  // namespace aftermath::cli
