// Results as pictures, one for each image of the batch.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "client/cli/canvas.h"
#include "client/cli/class_names.h"
#include "client/request.h"

namespace aftermath::cli {

// One image's share of a response, and what to draw it on.
struct Scene {
  const client::Request& request;
  const client::Outputs& outputs;
  const ClassNames& names;
  int64_t image = 0;
  // The image's rows of the outputs that have a row for each detection or segment.
  int64_t first_row = 0;
  int64_t end_row = 0;
  std::optional<Canvas> photo;
};

Canvas DrawDetections(const Scene& scene);
// The response must have its segments.
Canvas DrawPanoptic(const Scene& scene);

}  // namespace aftermath::cli
