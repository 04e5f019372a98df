#pragma once

#include <optional>
#include <string_view>

namespace aftermath::server {

// The header of W3C Trace Context. Both ids are lower-case hexadecimal, and point into the text that was parsed.
struct TraceParent {
  // Nothing if the header is malformed, as the standard asks.
  static std::optional<TraceParent> Parse(std::string_view header);

  std::string_view trace_id;
  std::string_view span_id;
};

}  // namespace aftermath::server
