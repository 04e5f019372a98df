#include <algorithm>
#include <map>
#include <utility>

#include "tests/fuzz/requests/builder.h"

namespace aftermath::fuzz {
namespace {

// Returns the images and the longer side.
std::pair<int64_t, float> AddFeatures(Builder& builder, int64_t channels) {
  const Sizes sizes = {builder.Size(2), builder.Size(20), builder.Size(20)};
  builder.Floats("features", Maps(sizes[0], channels, sizes[1], sizes[2], builder.Flag("channels_last")), {1});
  return {sizes[0], static_cast<float>(std::max(sizes[1], sizes[2]))};
}

}  // namespace

void BuildPooling(Builder& builder) {
  const auto [images, side] = AddFeatures(builder, builder.Size(20));
  builder.Floats("rois", {builder.Size(12), 5}, {IndexBelow(images), side, side, side, side});
  builder.Set("pooled_height", builder.Size(8));
  builder.Set("pooled_width", builder.Size(8));
}

void BuildMaskTargets(Builder& builder) {
  const Sizes each = {builder.Size(2), builder.Size(6)};
  const Sizes masks = {each[0], builder.Size(3), builder.Size(30), builder.Size(30)};
  builder.Floats("rois", Join(each, {4}), {30});
  if (builder.OneIn(3)) {
    builder.Integers("masks", masks, 0, 2);
    test::Tensor& bytes = builder.request.inputs["masks"];
    if (!builder.is_wild()) bytes = test::Integers(bytes.shape, bytes.integers(), DType::kUint8);
  } else {
    builder.Floats("masks", masks, {1});
  }
  const std::map<std::string, int64_t> ends = {{"matches", masks[1]},
                                               {"classes", builder.Set("num_classes", builder.Size(4))}};
  for (const auto& [name, end] : ends) {
    builder.OneIn(3) ? builder.Floats(name, each, {IndexBelow(end)}) : builder.Integers(name, each, -1, end);
  }
  builder.Set("mask_height", builder.Size(14));
  builder.Set("mask_width", builder.Size(14));
  builder.Flag("compact");
}

void BuildRotated(Builder& builder) {
  const Sizes grid = {builder.Set("grid_height", builder.Size(3)), builder.Set("grid_width", builder.Size(3)),
                      builder.Size(18)};
  const Sizes each = {AddFeatures(builder, Product(grid)).first, builder.Size(6)};
  builder.Floats("rois", Join(each, {8}), {1});
  if (builder.OneIn(2)) builder.Integers("orders", each, -1, 4);
}

}  // namespace aftermath::fuzz
