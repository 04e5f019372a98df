#include "client/cli/command.h"

#include <algorithm>
#include <filesystem>

#include "client/cli/draw.h"
#include "client/cli/failure.h"
#include "client/cli/gather.h"
#include "client/cli/numpy_file.h"
#include "client/cli/print.h"

namespace aftermath::cli {
namespace {

bool Returns(const client::Operator& op, const std::string& output) {
  return std::ranges::count(op.outputs, output, &client::Field::name) > 0;
}

// Asks for what a picture needs: the segments of a map, and boxes in the pixels of the photos that they go on.
void PrepareToDraw(const client::Operator& op, const std::vector<Canvas>& photos, client::Request& request) {
  if (op.Find("with_segments") != nullptr) request.Set("with_segments", true);
  if (photos.empty() || !request.values().contains("input_height") || request.values().contains("image_sizes")) return;
  std::vector<int32_t> sizes;
  for (const Canvas& photo : photos) sizes.insert(sizes.end(), {photo.height(), photo.width()});
  request.Set("image_sizes", client::Tensor({std::ssize(photos), 2}, std::move(sizes)));
}

// A batch goes to PATH-0.png, PATH-1.png and so on.
void Draw(const std::string& path, const std::vector<Canvas>& photos, Scene scene) {
  const bool panoptic = scene.outputs.Find("panoptic") != nullptr;
  const auto counts = scene.outputs[panoptic ? "segment_counts" : "counts"].As<int32_t>();
  if (!photos.empty() && photos.size() != counts.size()) {
    Fail("--image: got {} for a batch of {}; expected one for each image", photos.size(), counts.size());
  }
  const std::string stem = std::filesystem::path(path).replace_extension();
  for (; scene.image < std::ssize(counts); ++scene.image) {
    scene.first_row = std::exchange(scene.end_row, scene.end_row + counts[scene.image]);
    if (!photos.empty()) scene.photo = photos[scene.image];
    WritePng(counts.size() == 1 ? path : fmt::format("{}-{}.png", stem, scene.image),
             panoptic ? DrawPanoptic(scene) : DrawDetections(scene));
  }
}

// `destination` is "PATH.npz", "NAME=PATH.npy", or "PATH.npy" for a response with one output.
void Save(const client::Operator& op, const std::string& destination, const client::Outputs& outputs) {
  const size_t equals = destination.find('=');
  if (equals != std::string::npos && Returns(op, destination.substr(0, equals))) {
    if (!destination.ends_with(".npy")) Fail("--output: got {}; one output goes into an .npy file", destination);
    return WriteNpy(destination.substr(equals + 1), outputs[destination.substr(0, equals)]);
  }
  if (destination.ends_with(".npz")) return WriteNpz(destination, outputs);
  if (outputs.size() == 1) return WriteNpy(destination, outputs.begin()->second);
  std::string names;
  for (const auto& [name, tensor] : outputs) names += (names.empty() ? "" : ", ") + name;
  Fail("--output: got {}, which holds one array, for {}; write FILE.npz, or NAME=FILE.npy", destination, names);
}

}  // namespace

bool CanDraw(const client::Operator& op) { return Returns(op, "boxes") || Returns(op, "panoptic"); }

std::string RunOperator(const client::Client& client, const client::Operator& op, const Invocation& invocation) {
  client::Request request = GatherRequest(op, invocation.fields, invocation.files);
  const ClassNames names = invocation.names.empty() ? ClassNames() : ClassNames::Read(invocation.names);
  std::vector<Canvas> photos;
  std::ranges::transform(invocation.images, std::back_inserter(photos), ReadPicture);
  if (!invocation.draw.empty()) PrepareToDraw(op, photos, request);

  const client::Outputs outputs = client.Call(request);

  for (const std::string& destination : invocation.outputs) Save(op, destination, outputs);
  if (!invocation.draw.empty()) Draw(invocation.draw, photos, {request, outputs, names, 0, 0, 0, std::nullopt});
  return invocation.json ? FormatJson(outputs) : FormatTable(outputs, names);
}

}  // namespace aftermath::cli
