// The part of a plan that makes masks, which `detect` and `instance_masks` share: their common fields, the memory, and
// the errors.
#pragma once

#include <vector>

#include "kernels/core/plan.h"
#include "kernels/core/workspace.h"
#include "kernels/detection/masks/masks.h"
#include "kernels/primitives/canvas_arguments.h"
#include "kernels/primitives/placement_arguments.h"

namespace aftermath::detection {

// A member of the schema of each operator that gives masks.
struct MaskFields {
  explicit MaskFields(Schema* owner) : schema(owner) {}

  Schema* schema;
  BoolField channels_last{schema, "channels_last", false};
  ChoiceField<MaskFormat> mask_format{schema, "mask_format", {"RUNS", "POLYGONS", "DENSE"}, MaskFormat::kRuns};
  BoolField polygon_holes{schema, "polygon_holes", false};
  FloatField polygon_tolerance{schema, "polygon_tolerance", 0.0F};
  CanvasFields canvas{schema};

  OutputField mask_counts{schema, "mask_counts"};
  OutputField mask_runs{schema, "mask_runs"};
  OutputField ring_counts{schema, "ring_counts"};
  OutputField ring_sizes{schema, "ring_sizes"};
  OutputField ring_parents{schema, "ring_parents"};
  OutputField vertices{schema, "vertices"};
  OutputField masks{schema, "masks", OutputKind::kDense};
};

class MaskPlan {
 public:
  MaskPlan(ArgumentReader& reader, const MaskFields& fields);

  [[nodiscard]] MaskFormat format() const { return masks_.format; }

  // Describes maps whose last three axes are the channels, rows and columns, or end with the channels.
  // `form` is how an error names the expected shape.
  [[nodiscard]] MaskMaps ReadMaps(const Input& input, MapKind kind, std::string_view form) const;

  // `request` has its maps, images, rules and what it says of the instances. An image has at most `most_per_image`.
  void Configure(ArgumentReader& reader, const Masks& request, const Input& maps, const PlacementArguments& placement,
                 int most_per_image);

  // In these, `rows` is the room for instances.
  void AddOutputs(std::vector<Output>& outputs, int64_t rows) const;
  [[nodiscard]] Masks Carve(Carver& carver, int64_t rows) const;
  // Adds to what Carve() gave all the tensors but those of the instances.
  void Bind(const Buffers& buffers, Masks& masks) const;

  [[nodiscard]] Error Explain(const Fault& fault, const QuoteElement& quote) const;
  void Enlarge(const Report& report);

 private:
  [[nodiscard]] StripLimits LimitsOfStrips(bool rescores) const;
  [[nodiscard]] SelectionScratch CarveSelection(Carver& carver, int64_t rows) const;
  void CarvePolygons(Carver& carver, int64_t rows, Polygons& polygons) const;

  const MaskFields& fields_;
  bool on_gpu_;
  bool channels_last_;
  int most_per_image_ = 0;
  Input maps_;
  PlacementArguments placement_;
  CanvasArguments canvas_;
  Masks masks_{};  // Without its pointers.
};

}  // namespace aftermath::detection
