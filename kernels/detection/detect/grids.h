// Makes a family's anchors from the parameters of a request.
#pragma once

#include <vector>

#include "kernels/detection/detect/schema.h"
#include "kernels/detection/heads/raw/priors.h"

namespace aftermath::detection {

// For error messages: what the grids were made from.
struct GridOrigin {
  std::vector<int> strides;
  int input_height = 0;
  int input_width = 0;

  // "for an input of height 640 and width 640, with strides 8, 16, 32".
  [[nodiscard]] std::string ToString() const;
};

// Whether the request has a parameter that only grids use. It is null if not.
const Field* FindGridParameter(const ArgumentReader& reader);

AnchorGrids ReadGrids(ArgumentReader& reader, const AnchorFamily& family, GridOrigin& origin);

}  // namespace aftermath::detection
