#include "client/cli/command.h"

#include <algorithm>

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

// Spells out the request's preset, so that drawing and shrinking see its parameters as they would see options. Returns
// false for one that the server does not list.
bool ExpandPreset(const client::Client& client, const client::Operator& op, client::Request& request) {
  if (!request.values().contains("preset")) return true;
  const auto presets = client.Info().presets;
  const auto found = presets.find(std::get<std::string>(request.values().at("preset")));
  if (found == presets.end() || found->second.op != op.name) return false;
  AddDefaults(op, found->second.parameters, request);
  return true;
}

// A list may go on past the model's classes, as when it has those of a panoptic map too. But a short one is another
// model's, one line too many is a heading or a background class, and COCO's 90 ids are not its 80 classes.
void CheckNamesFit(const std::string& path, const ClassNames& names, const client::Request& request) {
  if (names.empty() || !request.values().contains("num_classes")) return;
  const auto classes = static_cast<int64_t>(std::get<double>(request.values().at("num_classes")));
  const int64_t named = names.class_count();
  const bool has_coco_ids = classes == 80 && (named == 90 || named == 91);
  if (named >= classes && named != classes + 1 && !has_coco_ids) return;
  Fail("{}: names classes 0 to {}, but num_classes is {}; expected a name for each class, and no other line", path,
       named - 1, classes);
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

std::string RunOperator(const client::Client& client, const client::Operator& op, const Invocation& invocation) {
  client::Request request = GatherRequest(op, invocation.fields, invocation.files);
  const ClassNames names = invocation.names.empty() ? ClassNames() : ClassNames::Read(invocation.names);
  std::vector<Photo> photos;
  photos.reserve(invocation.images.size());
  for (const std::string& path : invocation.images) photos.push_back(ReadPhoto(path, !invocation.ignore_orientation));
  const bool knows_parameters = ExpandPreset(client, op, request);
  const bool draws = !invocation.draw.empty();
  if (draws) PrepareToDraw(op, photos, request);

  const client::Outputs outputs = client.Call(request);

  // These come after the call, since the server's refusal of a wrong preset or num_classes says more.
  if (draws && !knows_parameters)
    Fail("--draw: the server is too old to list a preset's parameters; give them as options");
  CheckNamesFit(invocation.names, names, request);
  for (const std::string& destination : invocation.outputs) Save(op, destination, outputs);
  if (draws) Draw(invocation.draw, request, outputs, names, photos);
  return invocation.json ? FormatJson(outputs) : FormatTable(outputs, names);
}

}  // namespace aftermath::cli
