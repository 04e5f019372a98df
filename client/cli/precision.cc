#include "client/cli/precision.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "client/cli/failure.h"

namespace aftermath::cli {
namespace {

// Rounding spoils a box when it moves an edge by more than this share of the box's side.
constexpr double kMostShareMoved = 1.0 / 256;
// Only coordinates above 131,072 are moved by more than this, so no photo's are.
constexpr double kMostPixelsMoved = 1.0 / 256;

using Box = std::array<double, 4>;

struct Damage {
  bool has_a_side = false;
  double moved = 0;  // The farthest that an edge moves, among the sides that this spoils.
};

double RoundingError(double number) { return std::abs(static_cast<float>(number) - number); }

Damage DamageTo(const Box& box) {
  Damage damage;
  for (const int axis : {0, 1}) {
    // The last two numbers are a corner or a size. Far from the origin, the smaller reading is the side.
    const double side = std::min(std::abs(box[axis + 2] - box[axis]), std::abs(box[axis + 2]));
    const double moved = std::max(RoundingError(box[axis]), RoundingError(box[axis + 2]));
    damage.has_a_side |= side > 0;
    if (side > 0 && moved > side * kMostShareMoved) damage.moved = std::max(damage.moved, moved);
  }
  return damage;
}

}  // namespace

void CheckBoxesSurviveFp32(const Array& boxes) {
  if (boxes.type != ElementType{ElementType::kFloat, 8} || boxes.shape.size() < 2 || boxes.shape.back() < 4) return;
  int64_t sized = 0;
  int64_t spoilt = 0;
  Box worst{};
  double most_moved = 0;
  for (int64_t first = 0; first < boxes.size(); first += boxes.shape.back()) {
    Box box{};
    for (int64_t position = first; double& number : box) number = static_cast<double>(boxes[position++]);
    const Damage damage = DamageTo(box);
    sized += damage.has_a_side ? 1 : 0;
    spoilt += damage.moved > 0 ? 1 : 0;
    if (damage.moved > most_moved) worst = box;
    most_moved = std::max(most_moved, damage.moved);
  }
  if (2 * spoilt <= sized && most_moved <= kMostPixelsMoved) return;
  Fail("holds the box {}, which rounding to FP32 precision moves by {:.2g}; subtract a nearby origin first", worst,
       most_moved);
}

}  // namespace aftermath::cli
