// Douglas and Peucker's simplification of a ring.
#pragma once

#include <cstdint>

#include "kernels/primitives/argmax.h"

namespace aftermath::detection {

struct alignas(8) Vertex {
  int32_t x;
  int32_t y;
};

AFTERMATH_HD float SquaredDistance(Vertex point, Vertex from, Vertex to) {
  const double along_x = to.x - from.x;
  const double along_y = to.y - from.y;
  const double x = point.x - from.x;
  const double y = point.y - from.y;
  const double squared_length = along_x * along_x + along_y * along_y;
  const double projection = x * along_x + y * along_y;
  if (projection <= 0) return static_cast<float>(x * x + y * y);
  if (projection >= squared_length) {
    return static_cast<float>((x - along_x) * (x - along_x) + (y - along_y) * (y - along_y));
  }
  const double cross = x * along_y - y * along_x;
  return static_cast<float>(cross * cross / squared_length);
}

// Moves the vertices that stay to the front, and returns how many they are. The first stays, and each that goes lies
// within `tolerance` of the side that replaces it.
template <class Lanes, class Checks>
AFTERMATH_HD int Simplify(Vertex* ring, int size, float tolerance, Checks& checkpoints) {
  // From this depth on a piece is cut in the middle, so that no ring takes quadratic time.
  constexpr int kDeepestFreeCut = 24;
  struct Piece {
    int end;
    int depth;
  };
  Piece pending[kDeepestFreeCut + 32];
  pending[0] = {size, 0};
  int kept = 1;
  int start = 0;
  Vertex from = ring[0];
  for (int top = 0; top >= 0;) {
    const Piece piece = pending[top];
    const Vertex to = ring[piece.end == size ? 0 : piece.end];
    checkpoints.Spend(piece.end - start);
    ArgMax farthest;
    for (int i = start + 1 + Lanes::Index(); i < piece.end; i += Lanes::Size()) {
      farthest.See(SquaredDistance(ring[i], from, to), i);
    }
    farthest = ArgMax::Unpack(Lanes::Largest(farthest.Pack()));
    if (farthest.value > tolerance * tolerance) {
      pending[top].depth = piece.depth + 1;
      pending[++top] = {piece.depth < kDeepestFreeCut ? farthest.index : start + (piece.end - start) / 2,
                        piece.depth + 1};
      continue;
    }
    if (top-- == 0) break;
    Lanes::Sync();
    if (Lanes::Index() == 0) ring[kept] = to;
    ++kept;
    start = piece.end;
    from = to;
  }
  return kept;
}

}  // namespace aftermath::detection
