#include "server/monitoring/trace_parent.h"

#include <algorithm>

namespace aftermath::server {
namespace {

// Version, trace, span and flags.
constexpr std::string_view kLayout = "vv-tttttttttttttttttttttttttttttttt-ssssssssssssssss-ff";

bool Fits(char letter, char place) {
  return place == '-' ? letter == '-' : (letter >= '0' && letter <= '9') || (letter >= 'a' && letter <= 'f');
}

std::string_view Part(std::string_view header, char place) {
  return header.substr(kLayout.find(place), std::ranges::count(kLayout, place));
}

bool IsZero(std::string_view digits) { return digits.find_first_not_of('0') == std::string_view::npos; }

}  // namespace

std::optional<TraceParent> TraceParent::Parse(std::string_view header) {
  if (!std::ranges::equal(header.substr(0, kLayout.size()), kLayout, Fits)) return std::nullopt;
  const std::string_view version = Part(header, 'v');
  const std::string_view more = header.substr(kLayout.size());  // Later versions may add parts.
  if (version == "ff" || (!more.empty() && (IsZero(version) || !more.starts_with('-')))) return std::nullopt;
  const TraceParent parent{Part(header, 't'), Part(header, 's')};
  if (IsZero(parent.trace_id) || IsZero(parent.span_id)) return std::nullopt;
  return parent;
}

}  // namespace aftermath::server
