#include "client/cli/font.h"

#include <algorithm>
#include <string_view>

namespace aftermath::cli {
namespace {

// Each entry is a letter and its strokes, apart by spaces. A stroke is a run of points, each an x digit and a y digit.
// Small letters start at y = 2, and their tails end at y = 9.
// clang-format off
constexpr std::string_view kStrokes[] = {
    "?01103041422425 2727", "0103041463717060110", "1012027 0747", "20110304143060747",
    "3011030414233 23334446371706", "437300545", "5400003334446371706", "64130100106173746443303",
    "7004017", "8103041423313020110 1304061737464433", "90617374641301001031444",
    "A072047 1535", "B07003041423303 3344463707", "C4130100106173746", "D07003042453707", "E40000747 0333",
    "F400007 0333", "G41301001061737464424", "H0007 4047 0343", "I0020 1017 0727", "J3036271706",
    "K0007 4004 1347", "L000747", "M0700356067", "N07004740", "O103041463717060110", "P07003041433404",
    "Q103041463717060110 2548", "R07003041433404 2447", "S413010010213334446371706", "T0040 2027",
    "U000617374640", "V002740", "W0017325760", "X0047 4007", "Y002440 2427", "Z00400747",
    "a12324347 44140506173746", "b0007 0312324346371706", "c4332120306173746", "d4047 4332120306173746",
    "e04444332120306173747", "f30201117 0232", "g42483919 4332120306173746", "h0007 0312324347", "i0207 0000",
    "j121809 1010", "k0007 3205 1437", "l000617", "m0207 0312223337 3342526367", "n0207 0312324347",
    "o123243463717060312", "p0209 0312324346371706", "q4249 4332120306173746", "r0207 04132232",
    "s43321203143546371706", "t10162737 0232", "u0206173746 4247", "v022742", "w0217335762", "x0247 4207",
    "y0227 42271909", "z02420747",
    ".0707", ",1708", "-0434", "_0848", ":0303 0707", "/0730", "'0002", "(10020518", ")00121508",
    "+0444 2226", "#1017 3037 0242 0545",
};
// clang-format on

}  // namespace

Glyph GlyphOf(char letter) {
  if (letter == ' ') return {.width = 2, .lines = {}};
  const auto* found = std::ranges::find(kStrokes, letter, [](std::string_view entry) { return entry[0]; });
  const std::string_view strokes = (found == std::end(kStrokes) ? kStrokes[0] : *found).substr(1);
  const auto point = [&](size_t at) {
    return Point{static_cast<float>(strokes[at] - '0'), static_cast<float>(strokes[at + 1] - '0')};
  };
  Glyph glyph;
  for (size_t at = 0; at + 3 < strokes.size();) {
    if (strokes[at + 2] == ' ') {
      at += 3;
      continue;
    }
    glyph.lines.emplace_back(point(at), point(at + 2));
    glyph.width = std::max({glyph.width, strokes[at] - '0', strokes[at + 2] - '0'});
    at += 2;
  }
  return glyph;
}

}  // namespace aftermath::cli
