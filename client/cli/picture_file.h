// PNG and JPEG files. Every message names the file.
#pragma once

#include <string>

#include "client/cli/canvas.h"

namespace aftermath::cli {

struct Photo {
  Canvas canvas;
  // Whether its Exif orientation has swapped the width and height that are stored.
  bool is_turned = false;
};

// With `upright` its Exif orientation is applied, as viewers and OpenCV's imread do.
Photo ReadPhoto(const std::string& path, bool upright);
void WritePng(const std::string& path, const Canvas& canvas);

}  // namespace aftermath::cli
