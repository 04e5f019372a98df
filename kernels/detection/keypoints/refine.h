// From a map's largest cell to a position between cells.
//
// DARK takes the peak for a Gaussian, whose logarithm is a parabola: it blurs the map, and takes one Newton step on the
// logarithm. The step reads at most 5 by 5 blurred cells, so only those are blurred.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include "kernels/detection/keypoints/maps.h"
#include "kernels/primitives/elementary.h"

namespace aftermath::keypoints {

enum class Refinement : uint8_t { kNone, kQuarter, kDark, kDarkUdp };

// What the blur sees beyond a map "a b c": zeros, "b a | a b c", or "c b | a b c".
enum class Border : uint8_t { kZero, kReflect, kMirror };

struct Blur {
  static constexpr int kMostRadius = 23;  // SimCC at an input of 384 by 288 takes 21.

  int radius;
  Border border;
  float weights[2 * kMostRadius + 1];

  // The cell that stands for `index` on an axis of `size`, or -1 for a zero.
  [[nodiscard]] AFTERMATH_HD int Source(int index, int size) const {
    if (index >= 0 && index < size) return index;
    if (border == Border::kZero) return -1;
    const int repeated = border == Border::kReflect ? 1 : 0;
    const int period = Max(2 * (size - 1 + repeated), 1);
    const int folded = (index % period + period) % period;
    return folded < size ? folded : period - repeated - folded;
  }

  // Of the `taps` values that lie `stride` apart. A lone value is not blurred.
  [[nodiscard]] AFTERMATH_HD float Sum(const float* values, int taps, int stride) const {
    if (taps == 1) return *values;
    float sum = 0;
    for (int tap = 0; tap < taps; ++tap) sum += weights[tap] * values[tap * stride];
    return sum;
  }
};

// In cells, whose centres are at whole numbers.
struct Point {
  double x;
  double y;
};

// A team's scratch memory: the cells round a peak, those blurred down the columns, and the logarithms of those blurred
// along the rows.
struct Window {
  static constexpr int kMostReach = 2;
  static constexpr int kMostLogs = 2 * kMostReach + 1;
  static constexpr int kMostSide = kMostLogs + 2 * Blur::kMostRadius;

  float cells[kMostSide * kMostSide];
  float columns[kMostLogs * kMostSide];
  float logs[kMostLogs * kMostLogs];
};

// A peak on one axis of its map.
struct Axis {
  int peak;
  int size;

  // An axis of one cell is neither blurred nor refined.
  [[nodiscard]] AFTERMATH_HD bool is_flat() const { return size == 1; }
  [[nodiscard]] AFTERMATH_HD bool HasRoom(int before, int after) const {
    return is_flat() || (peak >= before && peak + after < size);
  }
  // The nearest offset from the peak that is on the map.
  [[nodiscard]] AFTERMATH_HD int Within(int offset) const { return Min(Max(peak + offset, 0), size - 1) - peak; }
  [[nodiscard]] AFTERMATH_HD bool IsNear(double position) const { return position >= -1 && position <= size; }
};

// A quarter of a cell toward the higher neighbour. The margins are those that HRNet's published results have.
AFTERMATH_HD Point QuarterShift(const Map& map, Axis x, Axis y) {
  const auto toward = [](float before, float after) {
    if (after == before) return 0.0;
    return after > before ? 0.25 : -0.25;
  };
  Point shift{};
  if (!x.is_flat() && x.HasRoom(2, 1) && y.HasRoom(1, 0)) {
    shift.x = toward(map.At(y.peak, x.peak - 1), map.At(y.peak, x.peak + 1));
  }
  if (!y.is_flat() && y.HasRoom(2, 1) && x.HasRoom(1, 0)) {
    shift.y = toward(map.At(y.peak - 1, x.peak), map.At(y.peak + 1, x.peak));
  }
  return shift;
}

class Dark {
 public:
  AFTERMATH_HD Dark(bool udp, Axis x, Axis y, Window& window)
      : udp_(udp), x_(x), y_(y), reach_x_(Reach(x)), reach_y_(Reach(y)), window_(window) {}

  // All the team's threads call it, and all get the answer.
  template <class Team>
  [[nodiscard]] AFTERMATH_HD Point Shift(const Map& map, const Blur& blur) const {
    if (!udp_ && !(x_.HasRoom(2, 2) && y_.HasRoom(2, 2))) return {};
    FillWindow<Team>(map, blur);
    const Point shift = NewtonStep();
    // Where there is no peak to fit, the step can be of any length.
    return x_.IsNear(x_.peak + shift.x) && y_.IsNear(y_.peak + shift.y) ? shift : Point{};
  }

 private:
  [[nodiscard]] AFTERMATH_HD int Reach(Axis axis) const {
    if (axis.is_flat()) return 0;
    return udp_ ? 1 : Window::kMostReach;
  }

  // Each variant limits the blurred values as its authors' code does. A NaN, from infinities, counts as the lowest.
  [[nodiscard]] AFTERMATH_HD float LimitedLog(float value) const {
    const float lowest = udp_ ? 1e-3F : 1e-10F;
    const float highest = udp_ ? 50 : std::numeric_limits<float>::max();
    return Log(value > lowest ? Min(value, highest) : lowest);
  }

  template <class Team>
  AFTERMATH_HD void FillWindow(const Map& map, const Blur& blur) const {
    const int radius_x = x_.is_flat() ? 0 : blur.radius;
    const int radius_y = y_.is_flat() ? 0 : blur.radius;
    const int width = 2 * (reach_x_ + radius_x) + 1;
    const int height = 2 * (reach_y_ + radius_y) + 1;
    Team::Sync();  // Other threads may still be reading the window of an earlier map.
    const int top = y_.peak - height / 2;
    const int left = x_.peak - width / 2;
    if (x_.HasRoom(width / 2, width / 2) && y_.HasRoom(height / 2, height / 2)) {
      ForEachCell<Team>(height, width, [&](int row, int column) {
        window_.cells[row * width + column] = map.At(top + row, left + column);
      });
    } else {
      ForEachCell<Team>(height, width, [&](int row, int column) {
        const int y = blur.Source(top + row, y_.size);
        const int x = blur.Source(left + column, x_.size);
        window_.cells[row * width + column] = y < 0 || x < 0 ? 0 : map.At(y, x);
      });
    }
    ForEachCell<Team>(2 * reach_y_ + 1, width, [&](int row, int column) {
      window_.columns[row * width + column] = blur.Sum(window_.cells + row * width + column, 2 * radius_y + 1, width);
    });
    ForEachCell<Team>(2 * reach_y_ + 1, 2 * reach_x_ + 1, [&](int row, int column) {
      window_.logs[row * Window::kMostLogs + column] =
          LimitedLog(blur.Sum(window_.columns + row * width + column, 2 * radius_x + 1, 1));
    });
  }

  // Ends with a barrier.
  template <class Team, class Visit>
  static AFTERMATH_HD void ForEachCell(int height, int width, const Visit& visit) {
    if constexpr (Team::kIsSerial) {
      for (int row = 0; row < height; ++row) {
        for (int column = 0; column < width; ++column) visit(row, column);
      }
    } else {
      for (int i = Team::Index(); i < height * width; i += Team::Size()) visit(i / width, i % width);
    }
    Team::Sync();
  }

  [[nodiscard]] AFTERMATH_HD double LogAt(int dx, int dy) const {
    return window_.logs[(reach_y_ + y_.Within(dy)) * Window::kMostLogs + reach_x_ + x_.Within(dx)];
  }

  [[nodiscard]] AFTERMATH_HD Point NewtonStep() const {
    const double centre = LogAt(0, 0);
    // Along (dx, dy), which is one of the axes.
    const auto curvature = [&](Axis axis, int dx, int dy) -> double {
      if (axis.is_flat()) return -1;
      if (udp_) return LogAt(dx, dy) - 2 * centre + LogAt(-dx, -dy) + std::numeric_limits<float>::epsilon();
      return (LogAt(2 * dx, 2 * dy) - 2 * centre + LogAt(-2 * dx, -2 * dy)) / 4;
    };
    const double slope_x = (LogAt(1, 0) - LogAt(-1, 0)) / 2;
    const double slope_y = (LogAt(0, 1) - LogAt(0, -1)) / 2;
    const double xx = curvature(x_, 1, 0);
    const double yy = curvature(y_, 0, 1);
    const double diagonal = LogAt(1, 1) + LogAt(-1, -1);
    const double xy = udp_ ? (diagonal - (LogAt(1, 0) + LogAt(-1, 0)) - (LogAt(0, 1) + LogAt(0, -1)) + 2 * centre) / 2
                           : (diagonal - (LogAt(1, -1) + LogAt(-1, 1))) / 4;
    const double determinant = xx * yy - xy * xy;
    if (determinant == 0) return {};
    return {(xy * slope_y - yy * slope_x) / determinant, (xy * slope_x - xx * slope_y) / determinant};
  }

  bool udp_;
  Axis x_;
  Axis y_;
  int reach_x_;
  int reach_y_;
  Window& window_;
};

}  // namespace aftermath::keypoints
