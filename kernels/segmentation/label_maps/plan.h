// What the plans of semantic_map and panoptic_queries share: the small maps, the queries' classes, and the images.
#pragma once

#include "kernels/core/plan.h"
#include "kernels/core/workspace.h"
#include "kernels/primitives/canvas_arguments.h"
#include "kernels/primitives/placement_arguments.h"
#include "kernels/segmentation/label_maps/contest.h"
#include "kernels/segmentation/label_maps/softmax.h"
#include "kernels/segmentation/panoptic/faults.h"

namespace aftermath::label_maps {

inline constexpr int kMaxChannels = panoptic::kMaxClass + 1;

// A member of both schemas, after their label map.
struct ContestFields {
  ContestFields(Schema* schema, std::string_view maps_name, Presence class_logits_presence)
      : maps(schema, maps_name, Accepts::kFloats, kRequired),
        class_logits(schema, "class_logits", Accepts::kFloats, class_logits_presence),
        placement(schema, kRequired, Resize::kStretch),
        canvas(schema),
        channels_last(schema, "channels_last", false),
        map_sizes(schema, "map_sizes") {}

  InputField maps;
  InputField class_logits;
  PlacementFields placement;
  CanvasFields canvas;
  BoolField channels_last;
  OutputField map_sizes;
};

class ContestPlan : public Plan {
 public:
  [[nodiscard]] Error Explain(const Fault& fault, const QuoteElement& quote) const override;

  // The inputs of a small request, but for `class_logits`: one channel, in either order of the axes.
  static Arguments Sample(const ContestFields& fields);

 protected:
  ContestPlan(ArgumentReader& reader, const ContestFields& fields);

  // Throws if `samples`, which `what` describes, are past the limit.
  void CheckSamples(int64_t samples, std::string_view what) const;
  // Throws if a map of this many channels is too large to index, or sampling all of them would be past the limit.
  void CheckChannels(int channels) const;

  [[nodiscard]] int images() const { return images_; }
  [[nodiscard]] bool has_queries() const { return static_cast<bool>(class_logits_); }
  // Without "no object".
  [[nodiscard]] int classes() const { return classes_; }
  [[nodiscard]] Shape canvas_shape() const { return {images_, canvas_.get().height, canvas_.get().width}; }
  [[nodiscard]] Output map_sizes() const { return fields_.map_sizes.Sized(DType::kInt32, {images_, 2}); }

  // These have their sizes, and their memory if there are `buffers`.
  [[nodiscard]] Contest BindContest(Rule rule, const Buffers* buffers) const;
  [[nodiscard]] ClassLogits BindClassLogits(const Buffers* buffers) const;

  // The size of the workspace, once the back end has taken its part after what `carver` has given out.
  [[nodiscard]] size_t ContestBytes(Carver& carver, const Contest& contest) const;
  // Visits each query of the batch, on the CPU.
  void ForEachQuery(const CpuContext& context, const std::function<void(int64_t)>& visit) const;

 private:
  void ReadClasses();
  void CheckCells(int channels) const;

  const ContestFields& fields_;
  Input maps_input_;
  Input class_logits_;
  SmallMaps maps_{};
  int images_ = 0;
  int classes_ = 0;
  PlacementArguments placement_;
  CanvasArguments canvas_;
};

}  // namespace aftermath::label_maps
