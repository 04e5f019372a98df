// One image's share of a response, and the functions that draw one.
#pragma once

#include <cstdint>

#include "client/cli/canvas.h"
#include "client/cli/class_names.h"
#include "client/cli/picture_file.h"
#include "client/request.h"

namespace aftermath::cli {

struct Scene {
  // With the parameters of its preset.
  const client::Request& request;
  const client::Outputs& outputs;
  const ClassNames& names;
  // What to draw on, or null.
  const Photo* photo = nullptr;
  int64_t image = 0;
  // The image's rows of the outputs that have a row for each detection or segment.
  int64_t first_row = 0;
  int64_t end_row = 0;
};

Canvas DrawDetections(const Scene& scene);
// All the people go in one picture.
Canvas DrawPoses(const Scene& scene);
// The response must have its segments.
Canvas DrawPanoptic(const Scene& scene);
Canvas DrawSemantic(const Scene& scene);

}  // namespace aftermath::cli
