// Results as pictures, one for each image of the batch.
#pragma once

#include <string>
#include <vector>

#include "client/cli/class_names.h"
#include "client/cli/picture_file.h"
#include "client/request.h"
#include "client/schema.h"

namespace aftermath::cli {

// Whether the operator has an output that can be drawn.
bool CanDraw(const client::Operator& op);

// Asks for what a picture needs: the segments of a map, and results in the pixels of the photos that they go on.
void PrepareToDraw(const client::Operator& op, const std::vector<Photo>& photos, client::Request& request);

// `photos` has one for each image, or none. A batch goes to PATH-0.png, PATH-1.png and so on.
void Draw(const std::string& path, const client::Request& request, const client::Outputs& outputs,
          const ClassNames& names, const std::vector<Photo>& photos);

}  // namespace aftermath::cli
