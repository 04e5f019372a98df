#include "tests/fuzz/requests/builder.h"

namespace aftermath::fuzz {
namespace {

void AddMergeParameters(Builder& builder) {
  builder.request.parameters["thing_ids"] = std::vector<int64_t>{1, 2, builder.Of<int64_t>({3, 300, 65'535})};
  builder.Flag("with_segments");
}

// The small maps `name`, and the classes of their queries if they have any.
void AddSmallMaps(Builder& builder, const std::string& name, bool of_queries) {
  const Sizes sizes = {builder.Size(2), builder.Size(40), builder.Size(12), builder.Size(20)};
  builder.Floats(name, Maps(sizes[0], sizes[1], sizes[2], sizes[3], builder.Flag("channels_last")), {4});
  if (of_queries) builder.Floats("class_logits", {sizes[0], sizes[1], builder.Size(10) + 1}, {20});
  AddPlacement(builder, sizes[0]);
}

}  // namespace

void BuildPanopticMerge(Builder& builder) {
  const Sizes maps = Join(builder.OneIn(3) ? Sizes{} : Sizes{builder.Size(3)}, {builder.Size(40), builder.Size(70)});
  builder.Integers("semantic", maps, 0, builder.Size(6));
  builder.Integers("instance", maps, 0, builder.Size(20));
  AddMergeParameters(builder);
}

void BuildPanopticDeeplab(Builder& builder) {
  const Sizes maps = {builder.Size(2), builder.Size(30), builder.Size(50)};
  const bool last = builder.Flag("channels_last");
  const auto with_channels = [&](int64_t count) { return Maps(maps[0], count, maps[1], maps[2], last); };
  if (builder.OneIn(2)) {
    builder.Floats("semantic", with_channels(builder.Size(5)), {1});
  } else {
    builder.Integers("semantic", maps, 0, builder.Size(6));
  }
  builder.Floats("centers", builder.OneIn(2) ? with_channels(1) : maps, {1});
  builder.Floats("offsets", with_channels(2), {10});
  builder.Set("nms_kernel", builder.Size(20) | 1);
  AddMergeParameters(builder);
}

void BuildPanopticQueries(Builder& builder) {
  AddSmallMaps(builder, "mask_logits", true);
  AddMergeParameters(builder);
  builder.Flag("fill");
  builder.SetReal("score_threshold", builder.Of({0.8, 0.3, 0.0}));
  builder.SetReal("overlap_threshold", builder.Of({0.8, 0.1, 0.0}));
}

void BuildSemanticMap(Builder& builder) {
  AddSmallMaps(builder, "logits", builder.OneIn(2));
  builder.Flag("with_areas");
  builder.Flag("with_confidence", 4);
}

}  // namespace aftermath::fuzz
