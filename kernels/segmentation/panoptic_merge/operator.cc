// panoptic_merge: a class map and an instance map in, panoptic labels out.
#include "kernels/core/fail.h"
#include "kernels/core/registry.h"
#include "kernels/segmentation/panoptic/plan.h"

namespace aftermath::panoptic_merge {
namespace {

struct PanopticMergeSchema : panoptic::MergeSchema {
  InputField semantic{this, "semantic", Accepts::kIntegers, kRequired};
  InputField instance{this, "instance", Accepts::kIntegers, kRequired};
};

const PanopticMergeSchema& Fields() { return SchemaOf<PanopticMergeSchema>(); }

class PanopticMergePlan final : public panoptic::MergePlan {
 public:
  explicit PanopticMergePlan(ArgumentReader& reader)
      : MergePlan(reader, Fields(), Fields().semantic), instance_(reader.Read(Fields().instance)) {
    const Shape& shape = semantic().shape;
    if (shape.rank() != 2 && shape.rank() != 3)
      throw Invalid("semantic: got shape {}; expected [N,H,W] or [H,W]", shape);
    if (instance_.shape != shape) {
      throw Invalid("instance: got shape {}; expected {}, the shape of semantic", instance_.shape, shape);
    }
    SetShape(reader, shape);
  }

  [[nodiscard]] size_t workspace_bytes() const override {
    Carver carver;
    Carve(carver);
    return carver.bytes();
  }

  void RunOnCpu(const Buffers& buffers, const CpuContext& context) const override {
    MergeOnCpu(BindAll(buffers, nullptr), target().threads > 1, context);
  }

  void Enqueue(const Buffers& buffers, const CudaContext& context, int /*round*/) const override {
    if constexpr (kCudaBuild) {
      const panoptic::Merge merge = BindAll(buffers, context.zeroed);
      ClearTables(merge, context);
      EnqueueMerge(merge, context);
    }
  }

  [[nodiscard]] Error Explain(const Fault& fault, const QuoteElement& quote) const override {
    if (fault.kind != static_cast<int>(panoptic::FaultKind::kBadInstance)) return MergePlan::Explain(fault, quote);
    return Invalid("{}; expected an id from 0 to {} under a thing pixel", quote(instance_, fault.position),
                   panoptic::kMaxInstance);
  }

 private:
  [[nodiscard]] panoptic::Merge BindAll(const Buffers& buffers, std::byte* zeroed) const {
    Carver carver(buffers.workspace);
    panoptic::Merge merge = Bind(carver, buffers, zeroed);
    merge.instance = buffers[instance_];
    return merge;
  }

  Input instance_;
};

Arguments Sample() {
  const TensorView map{DType::kInt32, {1, 8, 8}};
  return Arguments()
      .SetInput("semantic", map)
      .SetInput("instance", map)
      .Set("thing_ids", std::vector<int64_t>{0})
      .Set("with_segments", true);
}

}  // namespace

Operator Describe() {
  return {.name = "panoptic_merge",
          .read = ReadPlan<PanopticMergePlan>,
          .sample = Sample,
          .schema = &Fields(),
          .exact = true};
}

}  // namespace aftermath::panoptic_merge
